UPDATE pgretire.sweeps
SET walks = $2, after_key = $3, more = $4, started_at = $5, turned_at = coalesce($6, clock_timestamp()), trouble = NULL
WHERE name = $1
