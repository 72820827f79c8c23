-- Waits until no conversion holds the lock 1885827598 on the table `pgretire.table`, and then runs the statements that
-- the query `pgretire.leftovers` returns. It needs no word from its client, which may have been killed.
DO $$
DECLARE
    target oid := current_setting('pgretire.table');
    max_stall integer := current_setting('pgretire.max_stall_ms');
    statements text;
    blockers text[] := '{}';
    tries integer := 0;
    stall integer := 0;
BEGIN
    -- Shows the client that this has begun.
    PERFORM pg_advisory_lock(1885827599, pg_backend_pid());
    LOOP
        -- Short naps, since a concurrent index build waits for every older snapshot.
        COMMIT;
        PERFORM pg_sleep(0.02 + stall * 0.004);
        CONTINUE WHEN NOT pg_try_advisory_xact_lock_shared(1885827598, target::integer);
        EXECUTE format('SELECT string_agg(statement, ''; '') FROM (%s) leftovers', current_setting('pgretire.leftovers'))
        INTO statements USING target, NULL::text[];
        EXIT WHEN statements IS NULL;
        -- As everywhere: never queue twice behind one transaction, and double the stall on a busy table.
        CONTINUE WHEN EXISTS (SELECT 1 FROM pg_locks WHERE virtualtransaction = ANY (blockers));
        stall := least(10 << least(greatest(tries - 2, 0), 13), max_stall);
        tries := tries + 1;
        BEGIN
            -- No reader or writer queues behind this lock, and autovacuum gives way to it.
            PERFORM set_config('lock_timeout', (setting::integer + 1000)::text, true) FROM pg_settings WHERE name = 'deadlock_timeout';
            EXECUTE format('LOCK TABLE %s IN SHARE UPDATE EXCLUSIVE MODE', target::regclass);
            PERFORM set_config('lock_timeout', stall::text, true);
            EXECUTE statements;
        EXCEPTION WHEN lock_not_available OR deadlock_detected OR undefined_object OR undefined_table THEN
            blockers := ARRAY(SELECT virtualtransaction FROM pg_locks
                              WHERE relation = target AND granted AND pid IS DISTINCT FROM pg_backend_pid()
                                AND database = (SELECT oid FROM pg_database WHERE datname = current_database()));
        END;
    END LOOP;
END $$
