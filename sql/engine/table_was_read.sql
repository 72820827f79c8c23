-- Whether this transaction has read the table $1 or one above it, also through a view or a function.
SELECT EXISTS (
    SELECT 1 FROM pg_locks
    WHERE pid = pg_backend_pid() AND mode = 'AccessShareLock'
      AND relation IN (SELECT relid FROM pg_partition_ancestors($1::text::regclass))
)
