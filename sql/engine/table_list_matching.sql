-- The tables in a schema like $1 with a name like $2. With $3 that name has no wildcard, and any table counts, so that one which is
-- not partitioned by range is reported. Nothing that is or was part of a range partition counts.
SELECT n.nspname::text AS schema, c.relname::text AS name
FROM (
    -- By an index either way: most relations are partitions.
    SELECT c.* FROM pg_class c WHERE $3 AND relname = regexp_replace($2::text, '\\(.)', '\1', 'g')::name
    UNION ALL
    SELECT c.* FROM pg_partitioned_table, LATERAL (SELECT * FROM pg_class WHERE oid = partrelid OFFSET 0) c
    WHERE NOT $3 AND partstrat = 'r' AND relname LIKE $2
) c JOIN pg_namespace n ON n.oid = c.relnamespace
WHERE n.nspname LIKE $1 AND c.relpersistence <> 't' AND n.nspname NOT IN ('pgretire', 'pg_catalog')
  AND c.relkind IN ('p', 'r')
  AND NOT EXISTS (SELECT 1 FROM pg_partition_ancestors(c.oid)
                  WHERE relid <> c.oid AND (SELECT partstrat FROM pg_partitioned_table WHERE partrelid = relid) = 'r' OFFSET 0)
  AND NOT EXISTS (SELECT 1 FROM pg_constraint
                  WHERE conrelid = c.oid AND conname IN ('pgretire_detached', 'pgretire_bucket_retiring') OFFSET 0)
ORDER BY n.nspname, c.relname
