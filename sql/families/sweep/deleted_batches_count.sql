SELECT count(*), count(*) FILTER (WHERE batch.results_are_held(created_at, archive_bucket))
FROM batch.batches WHERE deleted_at IS NOT NULL AND erased_at IS NULL
