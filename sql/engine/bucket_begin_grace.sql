-- Begins the grace $3 of the bucket $1 at the time $2, unless it has begun. Returns its end.
UPDATE pgretire.bucket_notes
SET grace_from = coalesce(grace_from, $2), grace_until = greatest(grace_until, coalesce(grace_from, $2) + $3::text::interval)
WHERE bucket_id = $1
RETURNING grace_until
