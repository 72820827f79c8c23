-- Until commit, nothing that could save the buckets $1 can change: their state, their keep_until, the holds.
SELECT 1 FROM unnest((SELECT $1::integer[] FROM pgretire.pin_holds())) AS wanted (id), LATERAL (
    SELECT 1 FROM pgretire.buckets b JOIN pgretire.bucket_notes n ON n.bucket_id = b.id WHERE b.id = wanted.id FOR UPDATE
) locked
