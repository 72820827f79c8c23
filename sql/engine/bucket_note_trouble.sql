-- Records what the bucket $1 waits for or fails on ($2, of the kind $3), first seen at $4; or, with NULL, that this is over.
UPDATE pgretire.bucket_notes
SET trouble = $2, trouble_kind = $3,
    trouble_since = CASE WHEN $2::text IS NOT NULL THEN coalesce(CASE WHEN trouble IS NOT NULL THEN trouble_since END, $4, now()) END
WHERE bucket_id = (SELECT bucket_id FROM pgretire.bucket_notes WHERE bucket_id = $1 FOR NO KEY UPDATE SKIP LOCKED)
