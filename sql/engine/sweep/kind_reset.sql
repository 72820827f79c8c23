-- Kind $1 now writes its keys in format $2. Those that are stored mean nothing, unless $3.
WITH forgotten AS (DELETE FROM pgretire.sweep_failures WHERE sweep = $1 AND NOT $3)
UPDATE pgretire.sweeps
SET key_format = $2, after_key = CASE WHEN $3 THEN after_key END, started_at = CASE WHEN $3 THEN started_at END
WHERE name = $1
