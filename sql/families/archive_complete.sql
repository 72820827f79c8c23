-- Tells erasure that the deleted batches archived between $1 and $2 have no archived rows left. The week's export, if
-- it has one, comes under the holds on the earlier weeks in which its batches were created.
WITH exported AS (
    UPDATE pgretire.exports e SET rows_from = (
        SELECT batch.week_of(min(created_at)) FROM batch.batches
        WHERE archive_bucket > created_at AND archive_bucket >= $1::timestamptz AND archive_bucket < $2::timestamptz)
    WHERE e.family = 'batch_archive' AND e.state <> 'kept'
      AND (SELECT lower_bound FROM pgretire.buckets WHERE id = e.bucket_id) = $1
)
UPDATE batch.batches SET retention_expired_at = coalesce($3::timestamptz, now())
WHERE deleted_at IS NOT NULL AND retention_expired_at IS NULL
  AND archive_bucket >= $1::timestamptz AND archive_bucket < $2::timestamptz
