-- Registers the family $1 for the table $2, or moves it there if its old table no longer exists.
WITH moved AS (
    UPDATE pgretire.families f SET parent = $2::oid
    WHERE name = $1 AND parent <> $2::oid
      AND NOT EXISTS (SELECT 1 FROM pg_class WHERE oid = f.parent AND relkind = 'p')
      AND NOT EXISTS (SELECT 1 FROM pgretire.families WHERE parent = $2::oid)
)
INSERT INTO pgretire.families (name, parent, ticked_at)
SELECT $1, $2::oid, coalesce($3, now())
WHERE NOT EXISTS (SELECT 1 FROM pgretire.families WHERE name = $1)
ON CONFLICT DO NOTHING
