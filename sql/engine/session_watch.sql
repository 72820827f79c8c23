-- Who waits behind the process $1, and whom it waits for.
WITH locks AS MATERIALIZED (
    SELECT coalesce(pid, 0) AS pid, virtualtransaction, granted, waitstart FROM pg_locks
), ahead AS MATERIALIZED (
    SELECT DISTINCT pid, virtualtransaction FROM locks WHERE pid = ANY ((SELECT pg_blocking_pids($1))::integer[])
), behind AS MATERIALIZED (
    SELECT pid, waitstart FROM locks WHERE CASE WHEN NOT granted THEN $1 = ANY (pg_blocking_pids(pid)) END
)
SELECT
    now(),
    (SELECT coalesce(extract(epoch FROM clock_timestamp() - min(waitstart)), 0)::float8 FROM behind) AS stalled,
    EXISTS (SELECT 1 FROM behind JOIN ahead USING (pid)) AS deadlocked,
    ARRAY(SELECT pid FROM ahead) AS pids,
    ARRAY(SELECT virtualtransaction FROM ahead) AS transactions,
    -- Autovacuum runs as no role.
    EXISTS (SELECT 1 FROM ahead, pg_stat_get_activity(ahead.pid) activity WHERE activity.usesysid IS NULL) AS autovacuum
