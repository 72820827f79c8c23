-- Raises keep_until in the family $1 to the retention $2, and running graces to $3 (forever if $4).
-- Returns whether all could be raised: a row that a writer has locked is left for later.
WITH short AS MATERIALIZED (
    SELECT b.id, promise.*
    FROM pgretire.buckets b JOIN pgretire.bucket_notes n ON n.bucket_id = b.id,
    LATERAL (
        SELECT b.upper_bound + $2::text::interval AS keep_until,
               CASE WHEN $4 AND b.state = 'retiring' THEN 'infinity' ELSE b.fenced_at + $3::text::interval END AS grace_until
    ) promise
    WHERE b.family = $1 AND b.state <> 'retired'
      AND (n.keep_until < promise.keep_until OR coalesce(n.grace_until, '-infinity') < promise.grace_until)
), raised AS (
    UPDATE pgretire.bucket_notes n
    SET keep_until = greatest(n.keep_until, short.keep_until), grace_until = greatest(n.grace_until, short.grace_until)
    FROM short
    WHERE n.bucket_id = short.id AND n.bucket_id IN (
        SELECT bucket_id FROM pgretire.bucket_notes WHERE bucket_id IN (SELECT id FROM short) FOR NO KEY UPDATE SKIP LOCKED)
    RETURNING 1
)
SELECT (SELECT count(*) FROM raised) = (SELECT count(*) FROM short)
