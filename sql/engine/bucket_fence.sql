-- Fences the bucket $1 at the time $2, with the grace $3 (forever if $4). Its name is recorded anew,
-- since after the detach that is what shows the table to be ours.
WITH fenced AS (
    UPDATE pgretire.buckets SET state = 'retiring', fenced_at = $2, table_schema = $5, table_name = $6 WHERE id = $1
)
UPDATE pgretire.bucket_notes
SET grace_until = CASE WHEN $4 THEN 'infinity' ELSE $2::timestamptz + $3::text::interval END, rechecked = false
WHERE bucket_id = $1
