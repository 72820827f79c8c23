-- Registers the family $1 for the table $2, named $5.$6, whose key is read in the zone $4, at the time $3;
-- or moves it there if its old table no longer exists. $7 names its companions, which no engine takes away.
WITH defaults (names) AS (
    SELECT coalesce(jsonb_agg(jsonb_build_array(nspname, relname) ORDER BY c.oid), '[]')
    FROM pg_class c JOIN pg_namespace n ON n.oid = c.relnamespace
    WHERE c.oid = ANY (ARRAY(
        SELECT partdefid FROM pg_partitioned_table WHERE partrelid = $2::oid
        UNION ALL
        SELECT earlier FROM pgretire.families f, jsonb_array_elements(f.default_partitions) stored,
             pgretire.table_named(stored ->> 0, stored ->> 1) earlier
        WHERE f.name = $1 AND NOT EXISTS (SELECT 1 FROM pg_inherits WHERE inhrelid = earlier AND inhparent = $2::oid)))
), former AS (
    -- A dump would give the table to each family that has its name.
    UPDATE pgretire.families f
    SET (parent_schema, parent_name) = (
        SELECT nspname, relname FROM pg_class c JOIN pg_namespace n ON n.oid = c.relnamespace WHERE c.oid = f.parent)
    WHERE name <> $1 AND (parent_schema, parent_name) = ($5::text, $6::text) AND parent IS DISTINCT FROM $2::oid
), changed AS (
    UPDATE pgretire.families f SET parent_schema = $5, parent_name = $6, key_zone = $4,
        default_partitions = (TABLE defaults), companions = coalesce(nullif($7::text::jsonb, '[]'), companions)
    WHERE name = $1 AND CASE WHEN parent = $2::oid
        THEN (key_zone, parent_schema, parent_name, default_partitions) IS DISTINCT FROM ($4, $5, $6, (TABLE defaults))
          OR NOT companions @> $7::text::jsonb
        ELSE NOT EXISTS (SELECT 1 FROM pg_class WHERE oid = f.parent AND relkind = 'p')
        AND NOT EXISTS (SELECT 1 FROM pgretire.families WHERE parent = $2::oid) END
)
INSERT INTO pgretire.families (name, parent_schema, parent_name, ticked_at, key_zone, default_partitions, companions)
SELECT $1, $5, $6, coalesce($3, now()), $4, (TABLE defaults), $7::text::jsonb
WHERE NOT EXISTS (SELECT 1 FROM pgretire.families WHERE name = $1)
ON CONFLICT DO NOTHING
