SELECT count(*), count(*) FILTER (WHERE batch.is_held('batch_templates', created_at))
FROM batch.files WHERE deleted_at IS NOT NULL AND erased_at IS NULL
