-- The export of the bucket of the family $1 that ends at $2 comes under the dates and holds of the week that ends at $3.
UPDATE pgretire.exports e SET rows_before = $3, keep_until = keep_until + ($3::timestamptz - $2::timestamptz)
WHERE e.family = $1 AND e.state <> 'kept' AND (SELECT upper_bound FROM pgretire.buckets WHERE id = e.bucket_id) = $2
