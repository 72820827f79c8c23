-- The partitions of the table $1. Without a relation, pg_get_expr locks nothing.
SELECT c.oid, n.nspname::text AS schema, c.relname::text AS name, i.inhdetachpending AS pending,
       pg_get_expr(c.relpartbound, 0) AS clause,
       c.oid IN (SELECT conrelid FROM pg_constraint WHERE conname = 'pgretire_bucket_retiring') AS sealed
FROM pg_inherits i
JOIN pg_class c ON c.oid = i.inhrelid
JOIN pg_namespace n ON n.oid = c.relnamespace
WHERE i.inhparent = $1
