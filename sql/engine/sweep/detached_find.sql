-- A detached bucket that may come back, of a family whose table this transaction has queried.
-- The sweep's own table $1 does not count, since it is queried whatever the condition.
SELECT b.relation::text
FROM pgretire.buckets b JOIN pgretire.families f ON f.name = b.family JOIN pg_class c ON c.oid = b.relation
WHERE b.state = 'retiring' AND NOT c.relispartition AND EXISTS (
    SELECT 1 FROM pg_partition_ancestors(f.parent) JOIN pg_locks l ON l.relation = relid
    WHERE l.pid = pg_backend_pid() AND l.mode = 'AccessShareLock'
      AND l.relation NOT IN (SELECT relid FROM pg_partition_ancestors($1::oid)))
LIMIT 1
