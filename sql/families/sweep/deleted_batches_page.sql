-- The next $2 deleted batches after the id $1.
SELECT d.id::text FROM batch.batches d
WHERE deleted_at IS NOT NULL AND erased_at IS NULL AND d.id > coalesce($1::text::bigint, 0)
ORDER BY d.id LIMIT $2
