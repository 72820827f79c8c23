-- Waits for the writers admitted to the buckets $1, and keeps new ones out until commit. The advisory
-- lock comes first, since it queues fairly.
SELECT 1 FROM unnest($1::integer[]) AS wanted (id), LATERAL (
    SELECT 1 FROM pgretire.buckets WHERE id = (SELECT wanted.id FROM pg_advisory_xact_lock(1885827585, wanted.id)) FOR UPDATE
) locked
