-- Why the bucket of the family $1 that ends at $2, within a week that ends at $3, is needed at the time $4.
-- Rows are filed under their week's Monday, so it may have those of the whole week. $5 is the longest expiry.
SELECT 'a legal hold covers that'
FROM pgretire.holds h WHERE coalesce(h.family, $1) = $1::text AND h.lower_bound < $3::timestamptz AND $2::timestamptz < h.upper_bound
UNION ALL
SELECT 'that has not expired'
WHERE coalesce($4, now()) < greatest($3 + make_interval(secs => $5), (
    SELECT max(n.keep_until) + ($3 - $2) FROM pgretire.buckets b JOIN pgretire.bucket_notes n ON n.bucket_id = b.id
    WHERE b.family = $1 AND b.state <> 'retired' AND b.upper_bound = $2))
LIMIT 1
