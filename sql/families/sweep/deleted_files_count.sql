-- The deleted files whose window has ended by $1, those of them that a hold keeps, and when the first was due.
SELECT count(*), count(*) FILTER (WHERE batch.is_held('batch_templates', created_at)), min(coalesce(erase_at, deleted_at))
FROM batch.files WHERE deleted_at IS NOT NULL AND erased_at IS NULL AND coalesce(erase_at <= $1::timestamptz, true)
