-- Registers the family $1 for the table $2, named $5.$6, whose key is read in the zone $4, at the time $3;
-- or moves it there if its old table no longer exists.
WITH rest (name) AS (
    SELECT ARRAY[nspname, relname]::text[] FROM pg_class c JOIN pg_namespace n ON n.oid = c.relnamespace
    WHERE c.oid = (SELECT partdefid FROM pg_partitioned_table WHERE partrelid = $2::oid)
), former AS (
    -- A dump would give the table to each family that has its name.
    UPDATE pgretire.families f
    SET (parent_schema, parent_name) = (
        SELECT nspname, relname FROM pg_class c JOIN pg_namespace n ON n.oid = c.relnamespace WHERE c.oid = f.parent)
    WHERE name <> $1 AND (parent_schema, parent_name) = ($5::text, $6::text) AND parent IS DISTINCT FROM $2::oid
), changed AS (
    UPDATE pgretire.families f SET parent_schema = $5, parent_name = $6, key_zone = $4,
        default_partition = coalesce((TABLE rest), default_partition)
    WHERE name = $1 AND CASE WHEN parent = $2::oid
        THEN (key_zone, parent_schema, parent_name) IS DISTINCT FROM ($4, $5, $6)
             OR EXISTS (SELECT 1 FROM rest WHERE rest.name IS DISTINCT FROM f.default_partition)
        ELSE NOT EXISTS (SELECT 1 FROM pg_class WHERE oid = f.parent AND relkind = 'p')
        AND NOT EXISTS (SELECT 1 FROM pgretire.families WHERE parent = $2::oid) END
)
INSERT INTO pgretire.families (name, parent_schema, parent_name, ticked_at, key_zone, default_partition)
SELECT $1, $5, $6, coalesce($3, now()), $4, (TABLE rest)
WHERE NOT EXISTS (SELECT 1 FROM pgretire.families WHERE name = $1)
ON CONFLICT DO NOTHING
