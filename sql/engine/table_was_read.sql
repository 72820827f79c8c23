-- Whether this transaction has read the table $1, also through a view or a function.
SELECT EXISTS (
    SELECT 1 FROM pg_locks
    WHERE pid = pg_backend_pid() AND relation = $1::text::regclass AND mode = 'AccessShareLock'
)
