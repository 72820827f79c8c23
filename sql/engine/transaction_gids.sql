-- The names of the prepared transactions among the virtual transactions $1.
SELECT gid FROM pg_prepared_xacts
WHERE transaction IN (SELECT transactionid FROM pg_locks WHERE pid IS NULL AND granted AND virtualtransaction = ANY ($1::text[]))
ORDER BY gid
