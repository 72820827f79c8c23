-- Raises the keep_until of the buckets $1 to $2, and running graces to $3 (forever if $4).
-- Returns whether all could be raised: a row that a writer has locked is left for later.
WITH short AS MATERIALIZED (
    SELECT wanted.*, promise.grace_until FROM unnest($1::integer[], $2::timestamptz[]) AS wanted (id, keep_until),
    LATERAL (SELECT * FROM pgretire.buckets b JOIN pgretire.bucket_notes n ON n.bucket_id = b.id WHERE b.id = wanted.id OFFSET 0) stored,
    LATERAL (SELECT CASE WHEN $4 AND state = 'retiring' THEN 'infinity' ELSE coalesce(grace_from, fenced_at) + $3::text::interval END AS grace_until) promise
    WHERE stored.keep_until < wanted.keep_until OR coalesce(stored.grace_until, '-infinity') < promise.grace_until
), raised AS (
    UPDATE pgretire.bucket_notes n
    SET keep_until = greatest(n.keep_until, short.keep_until), grace_until = greatest(n.grace_until, short.grace_until),
        approved = false
    FROM short, LATERAL (SELECT bucket_id FROM pgretire.bucket_notes WHERE bucket_id = short.id FOR NO KEY UPDATE SKIP LOCKED) free
    WHERE n.bucket_id = free.bucket_id
    RETURNING 1
)
SELECT (SELECT count(*) FROM raised) = (SELECT count(*) FROM short)
