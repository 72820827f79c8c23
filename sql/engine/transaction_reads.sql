-- What this transaction has read, also through views and functions: whether the table $1 or one above
-- it; a partition whose pending detach hid its rows from a query (ACCESS SHARE) or a foreign key (ROW SHARE); and
-- all the partitioned tables.
WITH locks AS MATERIALIZED (
    SELECT relation, mode FROM pg_locks WHERE pid = pg_backend_pid() AND mode IN ('AccessShareLock', 'RowShareLock')
)
SELECT EXISTS (SELECT 1 FROM locks WHERE relation IN (SELECT relid FROM pg_partition_ancestors($1::oid))) AS parent,
       (SELECT i.inhrelid::regclass::text
        FROM locks, LATERAL (SELECT inhrelid FROM pg_inherits WHERE inhparent = relation AND inhdetachpending OFFSET 0) i
        LIMIT 1) AS hidden,
       ARRAY(SELECT partrelid FROM pg_partitioned_table WHERE partrelid IN (SELECT relation FROM locks)) AS partitioned
