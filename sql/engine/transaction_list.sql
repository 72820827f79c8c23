-- The transactions that hold a lock on the partition $1 or on the tables $2, other than autovacuum.
SELECT now(), coalesce(l.pid, 0) AS pid, l.virtualtransaction, bool_or(l.relation <> $1) AS shared
FROM pg_locks l
WHERE (l.relation = $1 OR l.relation = ANY ($2::oid[])) AND l.granted AND l.mode <> 'SIReadLock'
  AND l.database = (SELECT oid FROM pg_database WHERE datname = current_database())
  AND l.pid IS DISTINCT FROM pg_backend_pid()
GROUP BY l.pid, l.virtualtransaction
HAVING l.pid IS NULL OR EXISTS (SELECT 1 FROM pg_stat_get_activity(l.pid) a WHERE a.usesysid IS NOT NULL)
