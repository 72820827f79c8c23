-- A partition whose pending detach hides its rows, of a table that this transaction has read in a query
-- (ACCESS SHARE) or for a foreign key (ROW SHARE). Queries on the caller's own table $1 do not count.
SELECT i.inhrelid::regclass::text
FROM pg_locks l, LATERAL (SELECT inhrelid FROM pg_inherits WHERE inhparent = l.relation AND inhdetachpending OFFSET 0) i
WHERE l.pid = pg_backend_pid() AND (
    l.mode = 'RowShareLock'
    OR l.mode = 'AccessShareLock' AND l.relation NOT IN (SELECT relid FROM pg_partition_ancestors($1::oid)))
LIMIT 1
