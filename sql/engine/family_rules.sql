-- The rules of the family $1, and those under which its standing fences were raised.
SELECT rules::text FROM pgretire.families WHERE name = $1
UNION
SELECT n.rules::text FROM pgretire.buckets b JOIN pgretire.bucket_notes n ON n.bucket_id = b.id
WHERE b.family = $1 AND b.state = 'retiring'
