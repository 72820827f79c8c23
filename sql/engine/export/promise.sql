-- Raises the promises for the exports of the buckets $1 to $2; or with $3, lowers them to that.
UPDATE pgretire.exports e SET keep_until = wanted.keep_until
FROM unnest($1::integer[], $2::timestamptz[]) AS wanted (bucket_id, keep_until)
WHERE e.bucket_id = wanted.bucket_id
  AND CASE WHEN $3 THEN e.keep_until > wanted.keep_until ELSE e.keep_until < wanted.keep_until END
