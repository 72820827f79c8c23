-- The unfinished batches that read a file uploaded between $1 and $2, or one whose week is unknown.
WITH unfinished AS MATERIALIZED (
    SELECT b.id, b.created_at, (SELECT f.created_at FROM batch.files f WHERE f.id = b.file_id) AS uploaded_at
    FROM batch.batches b
    WHERE b.counts_frozen_at IS NULL AND b.deleted_at IS NULL AND b.file_id IS NOT NULL
)
SELECT id::text, count(*) OVER (),
       CASE WHEN uploaded_at IS NULL THEN 'reads a file that `files` does not show, which may be of this week'
            ELSE 'reads a file uploaded in this week' END
FROM unfinished
WHERE (uploaded_at >= $1::timestamptz AND uploaded_at < $2::timestamptz) IS NOT FALSE
ORDER BY created_at, unfinished.id LIMIT 1
