-- Records that the bucket $1 has reached the stage $2 under the name $3.$4. Once it is detached, only
-- that name shows the table to be ours.
WITH named AS (
    UPDATE pgretire.buckets SET table_schema = $3, table_name = $4 WHERE id = $1 AND (table_schema, table_name) <> ($3, $4)
)
UPDATE pgretire.bucket_notes
SET stage = $2, trouble = CASE WHEN $2 IS DISTINCT FROM 'grace' THEN trouble END
WHERE bucket_id = $1
