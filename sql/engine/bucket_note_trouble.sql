-- Records what the bucket $1 waits for or fails on, $2, first seen at $3; or, with NULL, that this is over.
UPDATE pgretire.bucket_notes
SET trouble = $2, trouble_since = CASE WHEN $2::text IS NOT NULL THEN coalesce(trouble_since, $3, now()) END
WHERE bucket_id = (SELECT bucket_id FROM pgretire.bucket_notes WHERE bucket_id = $1 FOR NO KEY UPDATE SKIP LOCKED)
