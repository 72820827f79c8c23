-- The partitioned tables that this transaction has read: in a query, and for a foreign key.
SELECT coalesce(array_agg(relation) FILTER (WHERE mode = 'AccessShareLock'), '{}') AS queried,
       coalesce(array_agg(relation) FILTER (WHERE mode = 'RowShareLock'), '{}') AS checked
FROM pg_locks
WHERE pid = pg_backend_pid() AND EXISTS (SELECT 1 FROM pg_partitioned_table WHERE partrelid = relation)
