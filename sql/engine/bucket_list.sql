-- The buckets of the family $1 that pgretire has not dropped, and the $2 newest that it dropped after their end.
SELECT b.*, b.relation::oid AS oid, (SELECT keep_until FROM pgretire.bucket_notes WHERE bucket_id = b.id),
       EXISTS (SELECT 1 FROM pg_class c JOIN pg_namespace n ON n.oid = c.relnamespace
               WHERE c.oid = b.relation AND c.relname = b.table_name AND n.nspname = b.table_schema
                 AND NOT c.relispartition) AS stands
FROM (
    (SELECT * FROM pgretire.buckets WHERE family = $1 AND state <> 'retired')
    UNION ALL
    (SELECT * FROM pgretire.buckets WHERE family = $1 AND fate <> 'dropped')
    UNION ALL
    (SELECT * FROM pgretire.buckets
     WHERE family = $1 AND state = 'retired' AND (fate <> 'dropped') IS NOT TRUE AND upper_bound <= retired_at
     ORDER BY upper_bound DESC LIMIT $2)
) b
ORDER BY lower_bound, id
