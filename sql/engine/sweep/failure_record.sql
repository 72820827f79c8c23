-- Key $2 of kind $1 failed with cause $3. $4 is the longest pause in seconds; $5 overrides the clock.
WITH earlier AS (DELETE FROM pgretire.sweep_failures WHERE sweep = $1 AND key = $2 RETURNING attempts)
INSERT INTO pgretire.sweep_failures (sweep, key, attempts, retry_at, cause)
SELECT $1, $2, attempts, coalesce($5, clock_timestamp()) + pgretire.backoff(attempts, $4), $3
FROM (SELECT coalesce(max(attempts), 0) + 1 AS attempts FROM earlier) next
