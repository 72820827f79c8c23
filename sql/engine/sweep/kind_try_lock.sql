-- Takes kind $1 for this transaction and, if $2, keeps new holds out of it.
SELECT pg_try_advisory_xact_lock(1885827589, id), CASE WHEN $2 THEN pgretire.pin_holds()::text END
FROM pgretire.sweeps WHERE name = $1
