-- Those of the buckets $1 of the family $7 that were promised for longer than their expiries $2 or the grace $3
-- (forever if $4), at the time $5. With $6, lowers those promises, and lets what is then due pass the brake.
-- What was promised for a range that has no table is no longer handed down.
WITH longer AS (
    SELECT b.*, promise.keep_until, least(n.grace_until, promise.grace_until) AS grace_until,
           greatest(n.keep_until, n.grace_until) AS was, n.grace_until IS NOT NULL AS in_grace
    FROM unnest($1::integer[], $2::timestamptz[]) AS wanted (id, expires_at)
    JOIN pgretire.buckets b ON b.id = wanted.id JOIN pgretire.bucket_notes n ON n.bucket_id = b.id,
    LATERAL (
        SELECT least(n.keep_until, wanted.expires_at) AS keep_until,
               CASE WHEN $4 THEN n.grace_until ELSE coalesce(n.grace_from, b.fenced_at) + coalesce($3::text::interval, '0') END AS grace_until
    ) promise
    WHERE b.state <> 'retired' AND (n.keep_until > promise.keep_until OR n.grace_until > promise.grace_until)
), lowered AS (
    -- A claim may have begun a grace while this waited for the row.
    UPDATE pgretire.bucket_notes n
    SET keep_until = longer.keep_until, grace_until = CASE WHEN in_grace THEN longer.grace_until ELSE n.grace_until END,
        approved = longer.keep_until <= coalesce($5, now())
    FROM longer WHERE $6 AND n.bucket_id = longer.id
), forgotten AS (
    UPDATE pgretire.bucket_notes SET keep_until = '-infinity'
    WHERE $6 AND bucket_id IN (SELECT id FROM pgretire.buckets WHERE family = $7 AND fate <> 'dropped')
)
SELECT *, greatest(keep_until, CASE WHEN in_grace THEN grace_until END) AS becomes, coalesce($5, now()) AS now
FROM longer ORDER BY lower_bound
