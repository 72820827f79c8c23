-- The range-partitioned children of the table $1.
SELECT n.nspname::text AS schema, c.relname::text AS name
FROM pg_inherits JOIN pg_partitioned_table ON partrelid = inhrelid AND partstrat = 'r',
LATERAL (SELECT * FROM pg_class WHERE oid = inhrelid OFFSET 0) c JOIN pg_namespace n ON n.oid = c.relnamespace
WHERE inhparent = to_regclass($1)
ORDER BY n.nspname, c.relname
