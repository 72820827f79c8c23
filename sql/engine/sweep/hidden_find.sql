-- A partition that is out of sight and may come back, of a table that this transaction has read for a
-- condition (ACCESS SHARE) or a foreign key (ROW SHARE). A detached partition has keys of its own.
-- The sweep reads its own table $1 in any case, so that says nothing about the condition.
WITH consulted AS MATERIALIZED (
    SELECT relation, mode FROM pg_locks
    WHERE pid = pg_backend_pid() AND locktype = 'relation' AND (
        mode = 'RowShareLock' OR mode = 'AccessShareLock' AND relation NOT IN (SELECT relid FROM pg_partition_ancestors($1::oid)))
)
SELECT i.inhrelid::regclass::text FROM consulted JOIN pg_inherits i ON i.inhparent = relation AND i.inhdetachpending
UNION ALL
SELECT b.relation::text
FROM pgretire.buckets b JOIN pgretire.families f ON f.name = b.family JOIN pg_class c ON c.oid = b.relation
WHERE b.state = 'retiring' AND NOT c.relispartition AND EXISTS (
    SELECT 1 FROM consulted JOIN pg_partition_ancestors(f.parent) ON relid = consulted.relation WHERE mode = 'AccessShareLock')
LIMIT 1
