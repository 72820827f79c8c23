-- Announces an export of the bucket $1 under the key $3 of the store $2, to be kept until $4.
WITH unwatched AS (
    DELETE FROM pgretire.deletions d
    WHERE NOT EXISTS (SELECT 1 FROM pg_trigger WHERE tgrelid = d.relation AND tgname = 'pgretire_export')
)
INSERT INTO pgretire.exports (family, bucket_id, store, key, keep_until)
SELECT family, id, $2, $3, $4 FROM pgretire.buckets WHERE id = $1
RETURNING id
