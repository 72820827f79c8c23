-- How the partition $2 of the table $1 is laid out, so that a new one can match it. With no
-- partition to copy, $2 is the table itself.
SELECT n.nspname::text AS schema, c.relpersistence = 'u' AND c.relkind = 'r' AS unlogged,
       concat(
           CASE WHEN c.oid <> $1 THEN ' PARTITION BY ' || pg_get_partkeydef(c.oid) END,
           (SELECT format(' USING %I', amname) FROM pg_am WHERE oid = c.relam),
           (SELECT format(' TABLESPACE %I', spcname) FROM pg_tablespace
            WHERE oid = coalesce((SELECT nullif(reltablespace, 0) FROM pg_class WHERE oid = $1), c.reltablespace))
       ) AS storage,
       ARRAY(SELECT inhrelid FROM pg_inherits WHERE inhparent = c.oid AND c.oid <> $1 ORDER BY 1) AS children,
       pg_get_expr(c.relpartbound, 0) AS clause
FROM pg_class c JOIN pg_namespace n ON n.oid = c.relnamespace
WHERE c.oid = $2
