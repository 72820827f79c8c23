-- The next $2 deleted batches after the id $1 whose window has ended by $3.
SELECT d.id::text FROM batch.batches d
WHERE deleted_at IS NOT NULL AND erased_at IS NULL AND coalesce(erase_at <= $3::timestamptz, true)
  AND d.id > coalesce($1::text::bigint, 0)
ORDER BY d.id LIMIT $2
