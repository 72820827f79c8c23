WITH unfenced AS (
    UPDATE pgretire.buckets SET state = 'active', fenced_at = NULL WHERE id = $1
), discarded AS (
    UPDATE pgretire.exports SET state = 'discarded' WHERE bucket_id = $1 AND database = current_database()
)
UPDATE pgretire.bucket_notes
SET grace_from = NULL, grace_until = NULL, stage = NULL, rules = '[]', trouble = NULL, home_schema = NULL, home_name = NULL
WHERE bucket_id = $1
