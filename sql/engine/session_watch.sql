-- Who waits behind the process $1, and whom it waits for.
WITH locks AS MATERIALIZED (
    SELECT coalesce(pid, 0) AS pid, virtualtransaction, granted, waitstart, locktype,
           CASE WHEN pid IS NULL OR NOT granted THEN
               (locktype, database, relation, page, tuple, virtualxid, transactionid, classid, objid, objsubid)::text END AS object,
           mode
    FROM pg_locks
), ahead AS MATERIALIZED (
    SELECT DISTINCT pid, virtualtransaction FROM locks held
    -- All prepared transactions have the pid 0, so only their locks tell which is in the way.
    WHERE pid = ANY ((SELECT pg_blocking_pids($1))::integer[]) AND (pid <> 0 OR EXISTS (
        SELECT 1 FROM locks wanted,
        string_to_array('AccessShareLock RowShareLock RowExclusiveLock ShareUpdateExclusiveLock ShareLock '
                        'ShareRowExclusiveLock ExclusiveLock AccessExclusiveLock', ' ') AS modes,
        array_position(modes, wanted.mode) AS a, array_position(modes, held.mode) AS b
        WHERE wanted.pid = $1 AND wanted.object = held.object
          -- The table of conflicting lock modes.
          AND (a + b > 8 AND (a, b) <> (5, 5) OR a + b = 8 AND least(a, b) >= 3)))
), behind AS MATERIALIZED (
    -- Only maintenance, such as a concurrent index build, waits for a virtual transaction. That stalls nobody.
    SELECT pid, CASE WHEN locktype <> 'virtualxid' THEN waitstart END AS waitstart FROM locks WHERE CASE WHEN NOT granted THEN $1 = ANY (pg_blocking_pids(pid)) END
)
SELECT
    now(),
    (SELECT coalesce(extract(epoch FROM clock_timestamp() - min(waitstart)), 0)::float8 FROM behind) AS stalled,
    EXISTS (SELECT 1 FROM behind JOIN ahead USING (pid)) AS deadlocked,
    ARRAY(SELECT pid FROM ahead) AS pids,
    ARRAY(SELECT virtualtransaction FROM ahead) AS transactions,
    -- Autovacuum runs as no role.
    EXISTS (SELECT 1 FROM ahead, pg_stat_get_activity(ahead.pid) activity WHERE activity.usesysid IS NULL) AS autovacuum
