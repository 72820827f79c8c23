-- Our detach of the bucket $1 has failed. A later detach is not ours, unless ours had begun ($2) and is pending.
UPDATE pgretire.bucket_notes SET stage = NULL
WHERE bucket_id = $1 AND NOT ($2 AND EXISTS (
    SELECT 1 FROM pgretire.buckets b JOIN pg_inherits i ON i.inhrelid = b.relation WHERE b.id = $1 AND i.inhdetachpending))
