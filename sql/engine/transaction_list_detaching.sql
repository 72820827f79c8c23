-- The transactions of this database that wait for another to end, as a concurrent detach does.
SELECT now(), l.pid, l.virtualtransaction, true AS shared
FROM pg_locks l, pg_stat_get_activity(l.pid) a
WHERE l.locktype = 'virtualxid' AND NOT l.granted AND l.pid IS NOT NULL
  AND a.datid = (SELECT oid FROM pg_database WHERE datname = current_database())
