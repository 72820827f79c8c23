-- Frees the application from the process `pgretire.worker` without a word from the client, for as long as
-- that process holds its lock 1885827591. It avoids pg_locks, which is slow when there are very many.
DO $$
DECLARE
    worker integer := current_setting('pgretire.worker');
    waiters integer[];
    since timestamptz;
    naps bigint := 0;
    allowed interval;
    awake timestamptz := clock_timestamp();
    lag interval := '0';
BEGIN
    WHILE NOT pg_try_advisory_xact_lock_shared(1885827591, worker) LOOP
        -- Short naps, since the end of a detach waits for every older snapshot.
        PERFORM pg_sleep(0.002);
        COMMIT;
        naps := naps + 1;
        -- Each read of a large pg_locks holds up every lock: this loop, and then the rollback that frees the application.
        lag := greatest(clock_timestamp() - awake, lag * 0.998);
        awake := clock_timestamp();
        CONTINUE WHEN naps % 8 <> 0;

        SELECT coalesce(array_agg(pid) FILTER (WHERE pid = ANY (waiters)), array_agg(pid)),
               CASE WHEN bool_or(pid = ANY (waiters)) THEN since WHEN count(*) > 0 THEN clock_timestamp() END
        INTO waiters, since
        FROM pg_stat_get_activity(NULL)
        -- Most transactions are over too soon to be worth asking about every session.
        WHERE (SELECT xact_start FROM pg_stat_get_activity(worker)) < clock_timestamp() - interval '10 ms'
          AND datid = (SELECT oid FROM pg_database WHERE datname = current_database()) AND worker = ANY (pg_blocking_pids(pid));
        CONTINUE WHEN since IS NULL;

        -- Work that only reads, such as an export, does not give way to those who wait for old snapshots.
        IF (SELECT backend_xid FROM pg_stat_get_activity(worker)) IS NULL AND pg_blocking_pids(worker) = '{}' THEN
            IF NOT EXISTS (SELECT 1 FROM pg_locks WHERE pid = ANY (waiters) AND NOT granted AND locktype <> 'virtualxid') THEN
                waiters := NULL;
                CONTINUE;
            END IF;
        END IF;

        -- The worker holds 1885827590 while it creates a partition that is about to be needed.
        allowed := current_setting(CASE WHEN pg_try_advisory_xact_lock_shared(1885827590, worker)
                                        THEN 'pgretire.max_stall' ELSE 'pgretire.urgent_stall' END);
        -- A cancel does nothing to a session that waits for its client.
        PERFORM CASE WHEN wait_event_type IS DISTINCT FROM 'Client' THEN pg_cancel_backend(worker)
                     WHEN clock_timestamp() - since >= allowed + interval '50 ms' THEN pg_terminate_backend(worker) END
        FROM pg_stat_get_activity(worker)
        WHERE clock_timestamp() - since >= allowed - least(interval '30 ms' + 3 * lag, interval '220 ms');
        COMMIT;
    END LOOP;
END $$
