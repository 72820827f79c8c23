-- Fences the buckets $1 at the time $2, with the grace $3 (forever if $4) and under the rules $5.
WITH fenced AS (
    UPDATE pgretire.buckets SET state = 'retiring', fenced_at = $2 WHERE id = ANY ($1)
)
UPDATE pgretire.bucket_notes
SET grace_until = CASE WHEN $4 THEN 'infinity' ELSE $2::timestamptz + $3::text::interval END,
    grace_from = NULL, stage = NULL, rules = $5::text::jsonb
WHERE bucket_id = ANY ($1)
RETURNING grace_until
