-- Kind $1 now writes its keys in format $2, so those that are stored mean nothing.
WITH forgotten AS (DELETE FROM pgretire.sweep_failures WHERE sweep = $1)
UPDATE pgretire.sweeps SET key_format = $2, after_key = NULL, started_at = NULL WHERE name = $1
