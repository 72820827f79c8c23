-- The deleted batches whose window has ended by $1, those of them that a hold keeps, when the first was due,
-- and a detached table that has rows of theirs.
WITH due AS (
    SELECT created_at, archive_bucket, coalesce(erase_at, deleted_at) AS since FROM batch.batches
    WHERE deleted_at IS NOT NULL AND erased_at IS NULL AND coalesce(erase_at <= $1::timestamptz, true)
)
SELECT count(*), count(*) FILTER (WHERE batch.results_are_held(created_at, archive_bucket)), min(since),
       (SELECT min(batch.detached_table('batch_archive', week)::text) FROM (SELECT DISTINCT archive_bucket FROM due) w (week))
FROM due
