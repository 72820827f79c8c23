-- The table named $1, with its column $2 in the shape in which table_describe gives a key. This locks nothing.
SELECT c.oid, n.nspname::text AS schema, c.relname::text AS name, c.relkind = 'r' AND NOT c.relispartition AS plain,
       a.attname::text AS key_column, NULL::text AS key_inputs,
       (SELECT format_type(coalesce(nullif(typbasetype, 0), oid), -1) FROM pg_type WHERE oid = a.atttypid) AS key_type,
       EXISTS (SELECT 1 FROM pg_constraint WHERE conrelid = c.oid AND conname = 'pgretire_convert_bound') AS bounded
FROM pg_class c
JOIN pg_namespace n ON n.oid = c.relnamespace
LEFT JOIN pg_attribute a ON a.attrelid = c.oid AND a.attname::text = $2 AND a.attnum > 0 AND NOT a.attisdropped
WHERE c.oid = to_regclass($1)
