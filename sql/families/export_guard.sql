-- If the family $3 exports: its deleted batches or files between $1 and $2 whose rows have not been erased yet.
WITH unerased AS MATERIALIZED (
    SELECT 'batch' AS kind, id, archive_bucket AS at FROM batch.batches
    WHERE $3::text = 'batch_archive' AND deleted_at IS NOT NULL AND erased_at IS NULL
    UNION ALL
    SELECT 'file', id, created_at FROM batch.files WHERE $3 = 'batch_templates' AND deleted_at IS NOT NULL AND erased_at IS NULL
)
SELECT kind || ' ' || id FROM unerased
WHERE at >= $1::timestamptz AND at < $2::timestamptz
  AND EXISTS (SELECT 1 FROM pgretire.families WHERE name = $3 AND rules @> '[{"rule": "export"}]')
LIMIT 1
