-- The unfinished batches that were created or archived between $1 and $2.
-- One that was retried as a whole counts too: it will be archived into the same week again.
WITH unfinished AS MATERIALIZED (
    SELECT id, created_at, archive_bucket FROM batch.batches WHERE counts_frozen_at IS NULL AND deleted_at IS NULL
)
SELECT id::text, count(*) OVER (),
       CASE WHEN archive_bucket >= $1::timestamptz AND archive_bucket < $2::timestamptz
            THEN 'is archived in this week' ELSE 'was created in this week' END
FROM unfinished
WHERE (created_at >= $1 AND created_at < $2) OR (archive_bucket >= $1 AND archive_bucket < $2)
ORDER BY created_at, unfinished.id LIMIT 1
