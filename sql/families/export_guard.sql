-- If the family $3 exports: what has to happen first to a batch or file between $1 and $2.
WITH unsettled (at, what) AS MATERIALIZED (
    SELECT archive_bucket, 'deleted batch ' || id || ' has to be erased' FROM batch.batches
    WHERE $3::text = 'batch_archive' AND deleted_at IS NOT NULL AND erased_at IS NULL
    UNION ALL
    SELECT archive_bucket, 'batch ' || id || ' has to be wholly archived' FROM batch.batches
    WHERE $3 = 'batch_archive' AND counts_frozen_at IS NOT NULL AND deleted_at IS NULL AND live_lines > 0
    UNION ALL
    SELECT created_at, 'deleted file ' || id || ' has to be erased' FROM batch.files
    WHERE $3 = 'batch_templates' AND deleted_at IS NOT NULL AND erased_at IS NULL
)
SELECT what FROM unsettled
WHERE at >= $1::timestamptz AND at < $2::timestamptz
  AND EXISTS (SELECT 1 FROM pgretire.families WHERE name = $3 AND rules @> '[{"rule": "export"}]')
LIMIT 1
