WITH unfenced AS (
    UPDATE pgretire.buckets SET state = 'active', fenced_at = NULL WHERE id = $1
)
UPDATE pgretire.bucket_notes SET grace_until = NULL, rechecked = false, trouble = NULL, trouble_since = NULL
WHERE bucket_id = $1
