-- Puts the family $1, and its standing fences, under the rules $2 alone.
WITH fences AS (
    UPDATE pgretire.bucket_notes SET rules = $2::text::jsonb
    WHERE bucket_id IN (SELECT id FROM pgretire.buckets WHERE family = $1 AND state = 'retiring')
)
UPDATE pgretire.families SET revision = revision + 1, rules = $2::text::jsonb WHERE name = $1
