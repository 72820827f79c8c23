-- The deleted files whose window has ended by $1, those of them that a hold keeps, when the first was due,
-- and a detached table that has rows of theirs.
WITH due AS (
    SELECT created_at, coalesce(erase_at, deleted_at) AS since FROM batch.files
    WHERE deleted_at IS NOT NULL AND erased_at IS NULL AND coalesce(erase_at <= $1::timestamptz, true)
)
SELECT count(*), count(*) FILTER (WHERE batch.is_held('batch_templates', created_at)), min(since),
       (SELECT min(batch.detached_table('batch_templates', week)::text)
        FROM (SELECT DISTINCT batch.week_of(created_at) FROM due) w (week))
FROM due
