-- Waits for the writers admitted to the bucket $1, and keeps new ones out until commit. The advisory
-- lock comes first, since it queues fairly.
SELECT 1 FROM pgretire.buckets WHERE id = (SELECT $1::integer FROM pg_advisory_xact_lock(1885827585, $1)) FOR UPDATE
