-- A batch that was created in a week under a legal hold, and archived between $1 and $2 since that week was not there.
SELECT id::text FROM batch.batches
WHERE EXISTS (SELECT 1 FROM pgretire.holds h WHERE coalesce(h.family, 'batch_archive') = 'batch_archive' AND h.lower_bound < $1)
  AND archive_bucket > created_at AND archive_bucket >= $1::timestamptz AND archive_bucket < $2::timestamptz
  AND batch.is_held('batch_archive', created_at)
LIMIT 1
