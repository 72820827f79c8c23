-- Tells erasure that the deleted batches archived between $1 and $2 have no archived rows left.
UPDATE batch.batches SET retention_expired_at = coalesce($3::timestamptz, now())
WHERE deleted_at IS NOT NULL AND retention_expired_at IS NULL
  AND archive_bucket >= $1::timestamptz AND archive_bucket < $2::timestamptz
