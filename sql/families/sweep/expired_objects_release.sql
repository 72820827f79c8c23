-- Enqueues the objects of those files among $1 whose week has gone for good, at the time $2.
-- A week may have been dropped by hand, so the file's own promise counts too.
SELECT cardinality(ids)::bigint, batch.release_objects(ids)::text FROM (
    SELECT coalesce(array_agg(id), '{}') AS ids FROM (
        SELECT id FROM batch.files
        WHERE id = ANY ($1::text[]::bigint[]) AND object_key IS NOT NULL AND expires_at <= $2::timestamptz
          AND pgretire.try_admit('batch_templates', created_at) = 'retired'
          AND NOT batch.is_held('batch_templates', created_at)
        FOR NO KEY UPDATE SKIP LOCKED
    ) free
) expired
