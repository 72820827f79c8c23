-- What a writer calls, in its own transaction, before it writes. These functions read only `files` and
-- `batches`, which may be views. Times are added in hours, which are the same in every zone.
-- With `use_variable`, a column that the service adds cannot make a name ambiguous.

DROP FUNCTION batch.check_upload, batch.check_retry, batch.check_archive;

-- Whether a legal hold overlaps a family's week. Whoever deletes calls pgretire.pin_holds() first.
CREATE OR REPLACE FUNCTION batch.is_held(family text, instant timestamptz) RETURNS boolean
LANGUAGE plpgsql STABLE AS $$
BEGIN
    RETURN EXISTS (
        SELECT FROM pgretire.holds h
        WHERE (h.family IS NULL OR h.family = $1)
          AND h.lower_bound < batch.week_of(instant) + interval '168 hours' AND batch.week_of(instant) < h.upper_bound);
END $$;

-- Live requests count as data of the week in which their batch was created.
CREATE OR REPLACE FUNCTION batch.results_are_held(created_at timestamptz, archive_bucket timestamptz) RETURNS boolean
LANGUAGE sql STABLE AS $$
    SELECT batch.is_held('batch_archive', created_at) OR batch.is_held('batch_archive', archive_bucket)
$$;

-- Refuses to let results be erased under a legal hold, and keeps new holds out until the transaction ends.
CREATE FUNCTION batch.check_unheld(created_at timestamptz, archive_bucket timestamptz) RETURNS void
LANGUAGE plpgsql VOLATILE SECURITY DEFINER SET search_path = pg_catalog, pg_temp AS $$
BEGIN
    PERFORM pgretire.pin_holds();
    IF current_setting('transaction_isolation') NOT IN ('read committed', 'read uncommitted') THEN
        -- The snapshot may predate a hold. Placing one updates this row, so locking it then raises 40001.
        -- The lock is let go at once, since every tick needs the row.
        BEGIN
            PERFORM FROM pgretire.families f WHERE f.name = 'batch_archive' FOR SHARE;
            RAISE SQLSTATE 'PGR01';
        EXCEPTION WHEN SQLSTATE 'PGR01' THEN
            NULL;
        END;
    END IF;
    IF batch.results_are_held(created_at, archive_bucket) THEN
        PERFORM batch.refuse('on_hold');
    END IF;
END $$;

-- Before storing a new file. Its week then stays at least until `expires_at`. The caller needs no right
-- to pgretire.keep_until, with which it could promise any date.
CREATE FUNCTION batch.check_upload(created_at timestamptz, expires_at timestamptz) RETURNS void
LANGUAGE plpgsql VOLATILE SECURITY DEFINER SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    longest interval := make_interval(secs => (batch.require_settings()).max_expiry_seconds);
BEGIN
    PERFORM batch.align_zone();
    IF (expires_at > created_at AND expires_at <= created_at + longest) IS NOT TRUE THEN
        PERFORM batch.refuse('expiry_out_of_range');
    END IF;
    PERFORM batch.admit('input', created_at);
    -- On both partitions in which its lines may lie, as in `admit`.
    PERFORM pgretire.keep_until('batch_templates', instant, expires_at) FROM unnest(ARRAY[batch.week_of(created_at), created_at]) instant
    WHERE pgretire.try_admit('batch_templates', instant) = 'active';
END $$;

-- Without these overloads, a date or a timestamp would be cast before the zone is aligned.
DO $do$
DECLARE
    types text[] := '{timestamptz, timestamp, date}';
    arguments text;
BEGIN
    FOR arguments IN
        SELECT 'created_at ' || one || ', expires_at ' || other FROM unnest(types) one, unnest(types) other
        WHERE (one, other) <> ('timestamptz', 'timestamptz')
    LOOP
        EXECUTE 'CREATE FUNCTION batch.check_upload(' || arguments || ') RETURNS void LANGUAGE sql VOLATILE AS $$
            SELECT batch.align_zone();
            SELECT batch.check_upload($1::timestamptz, $2::timestamptz)
        $$';
    END LOOP;
END $do$;

-- A service's own tables may file a row under its week's Monday, and that may lie in an earlier partition.
CREATE OR REPLACE FUNCTION batch.admit(subject text, instant timestamptz) RETURNS void
LANGUAGE plpgsql VOLATILE AS $$
DECLARE
    family text := CASE subject WHEN 'input' THEN 'batch_templates' WHEN 'results' THEN 'batch_archive' END;
    state text := pgretire.try_admit(family, batch.week_of(instant));
BEGIN
    IF state IN ('active', 'missing') AND instant <> batch.week_of(instant) THEN
        state := pgretire.try_admit(family, instant);
    END IF;
    CASE state
        WHEN 'active' THEN RETURN;
        WHEN 'retiring' THEN PERFORM batch.refuse(subject || '_retiring');
        WHEN 'retired' THEN PERFORM batch.refuse(subject || '_expired');
        ELSE PERFORM batch.refuse('week_missing');
    END CASE;
END $$;

-- Before creating a batch on a file, or adding lines to it. Returns when the file was uploaded.
CREATE OR REPLACE FUNCTION batch.check_input(file_id batch.files.id%TYPE) RETURNS timestamptz
LANGUAGE plpgsql VOLATILE AS $$
#variable_conflict use_variable
DECLARE
    uploaded_at timestamptz;
BEGIN
    PERFORM batch.align_zone();
    -- A deleted row is not locked, so no writer waits for its erasure.
    SELECT f.created_at INTO uploaded_at FROM batch.files f WHERE f.id = $1 AND f.deleted_at IS NULL FOR SHARE;
    IF NOT FOUND THEN
        PERFORM batch.refuse_file(file_id);
    END IF;
    PERFORM batch.admit('input', uploaded_at);
    RETURN uploaded_at;
END $$;

-- Before changing a batch or its requests: locks it, unless it is deleted.
CREATE OR REPLACE FUNCTION batch.check_batch(
    batch_id batch.batches.id%TYPE,
    OUT created_at timestamptz, OUT finished boolean, OUT archive_bucket timestamptz
) LANGUAGE plpgsql VOLATILE AS $$
#variable_conflict use_variable
BEGIN
    PERFORM batch.align_zone();
    SELECT b.created_at, b.counts_frozen_at IS NOT NULL, b.archive_bucket INTO created_at, finished, archive_bucket
    FROM batch.batches b WHERE b.id = $1 AND b.deleted_at IS NULL FOR NO KEY UPDATE;
    IF NOT FOUND THEN
        PERFORM batch.refuse_batch(batch_id);
    END IF;
END $$;

-- Locks a file together with a batch or with an owner's counts. It never waits for one while it holds the
-- other, so it cannot deadlock with a transaction that takes the two by separate calls, in either order.
CREATE FUNCTION batch.lock_with_file(
    file_id batch.files.id%TYPE, batch_id batch.batches.id%TYPE DEFAULT NULL, owner text DEFAULT NULL,
    deleted boolean DEFAULT false, shared boolean DEFAULT false
) RETURNS void LANGUAGE plpgsql VOLATILE AS $$
#variable_conflict use_variable
DECLARE
    lock_file text := 'SELECT FROM batch.files WHERE id = $1 AND deleted_at IS NULL FOR '
        || CASE WHEN shared THEN 'SHARE' ELSE 'NO KEY UPDATE' END;
    file_is_next boolean;
BEGIN
    LOOP
        BEGIN
            file_is_next := false;
            IF owner IS NOT NULL THEN
                PERFORM batch.add_to_counts(owner, 0, 0);
            ELSE
                PERFORM FROM batch.batches b WHERE b.id = batch_id AND (b.deleted_at IS NOT NULL) = deleted FOR NO KEY UPDATE;
            END IF;
            file_is_next := true;
            EXECUTE lock_file || ' NOWAIT' USING file_id;
            RETURN;
        EXCEPTION WHEN lock_not_available THEN
            -- Then it was the caller's own lock_timeout.
            IF NOT file_is_next THEN
                RAISE;
            END IF;
        END;
        -- Waits until the file is free, and lets it go again.
        BEGIN
            EXECUTE lock_file USING file_id;
            RAISE SQLSTATE 'PGR01';
        EXCEPTION WHEN SQLSTATE 'PGR01' THEN
            NULL;
        END;
    END LOOP;
END $$;

-- Before either kind of retry. Returns the archive week, if the batch has one.
CREATE FUNCTION batch.check_retry(batch_id batch.batches.id%TYPE) RETURNS timestamptz
LANGUAGE plpgsql VOLATILE AS $$
#variable_conflict use_variable
DECLARE
    settings batch.pgretire_settings := batch.require_settings();
    retention_days integer := (settings.max_expiry_seconds + 86399) / 86400;
    input record;
    uploaded_at timestamptz;
    locked record;
BEGIN
    SELECT b.file_id INTO input FROM batch.batches b WHERE b.id = $1 AND b.deleted_at IS NULL;
    IF NOT FOUND THEN
        PERFORM batch.refuse_batch(batch_id);
    END IF;
    IF input.file_id IS NOT NULL THEN
        PERFORM batch.lock_with_file(input.file_id, batch_id, shared => true);
        uploaded_at := batch.check_input(input.file_id);
    END IF;
    -- Read under the lock: the batch may have been archived while we waited for it.
    locked := batch.check_batch(batch_id);
    IF locked.archive_bucket IS NOT NULL THEN
        PERFORM batch.admit('results', locked.archive_bucket);
    END IF;
    IF settings.retiring AND
        (batch.now() <= least(locked.created_at, uploaded_at) + make_interval(hours => 24 * (retention_days - 1)))
        IS NOT TRUE
    THEN
        PERFORM batch.refuse('past_retry_cutoff');
    END IF;
    PERFORM batch.check_unheld(locked.created_at, locked.archive_bucket);
    RETURN locked.archive_bucket;
END $$;

-- Before archiving. Returns the week to move the requests into and to store in `archive_bucket`.
CREATE FUNCTION batch.check_archive(batch_id batch.batches.id%TYPE) RETURNS timestamptz
LANGUAGE plpgsql VOLATILE AS $$
DECLARE
    locked record := batch.check_batch(batch_id);
    week timestamptz;
BEGIN
    IF NOT locked.finished THEN
        PERFORM batch.refuse('batch_unfinished');
    END IF;
    IF locked.archive_bucket IS NOT NULL THEN
        PERFORM batch.admit('results', locked.archive_bucket);
        RETURN locked.archive_bucket;
    END IF;
    FOR week IN
        SELECT generate_series(batch.week_of(locked.created_at), greatest(locked.created_at, batch.now()), '168 hours')
    LOOP
        IF pgretire.try_admit('batch_archive', week) = 'active' THEN
            RETURN week;
        END IF;
    END LOOP;
    PERFORM batch.refuse('week_missing');
END $$;

-- Before reading results. Returns the archive week, if the batch has one. It locks no row, and is
-- STABLE so that it sees the batch as the statement that calls it does.
CREATE OR REPLACE FUNCTION batch.check_results(batch_id batch.batches.id%TYPE) RETURNS timestamptz
LANGUAGE plpgsql STABLE AS $$
#variable_conflict use_variable
DECLARE
    week timestamptz;
BEGIN
    PERFORM batch.align_zone();
    SELECT b.archive_bucket INTO week FROM batch.batches b WHERE b.id = $1 AND b.deleted_at IS NULL;
    IF NOT FOUND THEN
        PERFORM batch.refuse_batch(batch_id);
    END IF;
    IF week IS NOT NULL THEN
        PERFORM batch.admit('results', week);
    END IF;
    RETURN week;
END $$;
