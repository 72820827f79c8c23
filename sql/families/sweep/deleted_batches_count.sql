-- The deleted batches whose window has ended by $1, those of them that a hold keeps, and when the first was due.
SELECT count(*), count(*) FILTER (WHERE batch.results_are_held(created_at, archive_bucket)), min(coalesce(erase_at, deleted_at))
FROM batch.batches WHERE deleted_at IS NOT NULL AND erased_at IS NULL AND coalesce(erase_at <= $1::timestamptz, true)
