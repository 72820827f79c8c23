-- Registers the family $1 for the table $2, whose key is read in the zone $4, at the time $3; or moves
-- it there if its old table no longer exists.
WITH changed AS (
    UPDATE pgretire.families f SET parent = $2::oid, key_zone = $4
    WHERE name = $1 AND CASE WHEN parent = $2::oid THEN key_zone IS DISTINCT FROM $4 ELSE
        NOT EXISTS (SELECT 1 FROM pg_class WHERE oid = f.parent AND relkind = 'p')
        AND NOT EXISTS (SELECT 1 FROM pgretire.families WHERE parent = $2::oid) END
)
INSERT INTO pgretire.families (name, parent, ticked_at, key_zone)
SELECT $1, $2::oid, coalesce($3, now()), $4
WHERE NOT EXISTS (SELECT 1 FROM pgretire.families WHERE name = $1)
ON CONFLICT DO NOTHING
