-- The five largest plain tables that have a date or a timestamp, with those columns.
SELECT n.nspname::text AS schema, c.relname::text AS name, times.columns
FROM pg_class c JOIN pg_namespace n ON n.oid = c.relnamespace, LATERAL (
    SELECT array_agg(attname::text ORDER BY attnum) AS columns FROM pg_attribute
    WHERE attrelid = c.oid AND attnum > 0 AND atttypid IN ('timestamptz'::regtype, 'timestamp'::regtype, 'date'::regtype)
) times
WHERE c.relkind = 'r' AND c.relpersistence = 'p' AND NOT c.relispartition AND times.columns IS NOT NULL
  AND n.nspname !~ '^(pg_|pgretire|information_schema$)'
  AND NOT EXISTS (SELECT 1 FROM pg_inherits WHERE inhrelid = c.oid)
  AND NOT EXISTS (SELECT 1 FROM pg_inherits WHERE inhparent = c.oid)
  AND NOT EXISTS (SELECT 1 FROM pg_depend WHERE classid = 'pg_class'::regclass AND objid = c.oid AND deptype = 'e')
  -- pg_partman's templates, and buckets in their grace.
  AND c.relname NOT LIKE 'template\_%'
  AND NOT EXISTS (SELECT 1 FROM pg_constraint WHERE conrelid = c.oid AND conname IN ('pgretire_bucket_retiring', 'pgretire_detached'))
ORDER BY c.relpages DESC, n.nspname, c.relname LIMIT 5
