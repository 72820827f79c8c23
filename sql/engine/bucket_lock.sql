-- Until commit, nothing that could save the bucket $1 can change: its state, its keep_until, the holds.
SELECT 1 FROM pgretire.buckets b JOIN pgretire.bucket_notes n ON n.bucket_id = b.id
WHERE b.id = (SELECT $1::integer FROM pgretire.pin_holds()) FOR UPDATE
