-- The registered families other than $1, and whether each still has its table.
SELECT name, ticked_at, EXISTS (SELECT 1 FROM pg_class WHERE oid = parent AND relkind = 'p') AS has_table
FROM pgretire.families WHERE name IN (SELECT name FROM pgretire.families EXCEPT SELECT unnest($1::text[]))
ORDER BY name
