SELECT (SELECT nspname::text FROM pg_namespace WHERE oid = relnamespace) AS schema, relname::text AS name
FROM pg_class WHERE oid = to_regclass($1)
