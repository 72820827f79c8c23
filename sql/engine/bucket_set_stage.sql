-- Records that the bucket $1 has reached the stage $2, and the name of its table while that is a partition.
-- Once it is detached, only that name shows it to be ours. Only an attached table can begin to detach.
WITH found AS (
    SELECT b.id, b.relation, n.nspname::text, c.relname::text, i.inhdetachpending AS pending
    FROM pgretire.buckets b
    LEFT JOIN pg_inherits i ON i.inhrelid = b.relation
     AND i.inhparent::bigint = (SELECT parent::bigint FROM pgretire.families WHERE name = b.family)
    LEFT JOIN pg_class c ON c.oid = i.inhrelid
    LEFT JOIN pg_namespace n ON n.oid = c.relnamespace
    WHERE b.id = $1
), named AS (
    UPDATE pgretire.buckets SET table_schema = nspname, table_name = relname
    FROM found WHERE buckets.id = $1 AND relname IS NOT NULL AND (table_schema, table_name) <> (nspname, relname)
)
UPDATE pgretire.bucket_notes
SET stage = $2, staged_oid = relation, trouble = CASE WHEN $2 IS DISTINCT FROM 'grace' THEN trouble END,
    inherited = CASE WHEN relname IS NULL THEN inherited ELSE ARRAY(
        SELECT conname::text FROM pg_constraint WHERE conrelid = relation AND (coninhcount > 0 OR conparentid <> 0)
        UNION
        SELECT c.relname::text FROM pg_index, LATERAL (SELECT * FROM pg_class WHERE oid = indexrelid OFFSET 0) c
        WHERE indrelid = relation AND c.relispartition) END
FROM found WHERE bucket_id = $1 AND ($2 IS DISTINCT FROM 'detaching' OR NOT pending)
