-- Key $2 of kind $1 failed with cause $3. $4 is the longest pause in seconds; $5 overrides the clock.
-- If $6 it only waits for a legal hold, which is recorded as no failed attempts and the longest pause.
WITH earlier AS (DELETE FROM pgretire.sweep_failures WHERE sweep = $1 AND key = $2 RETURNING attempts)
INSERT INTO pgretire.sweep_failures (sweep, key, attempts, retry_at, cause)
SELECT $1, $2, attempts,
       coalesce($5, clock_timestamp()) + CASE WHEN $6 THEN make_interval(secs => $4) ELSE pgretire.backoff(attempts, $4) END,
       $3
FROM (SELECT CASE WHEN $6 THEN 0 ELSE coalesce(max(attempts), 0) + 1 END AS attempts FROM earlier) next
