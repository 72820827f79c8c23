-- What a writer calls, in its own transaction, before it writes. These functions read only `files` and
-- `batches`, which may be views. Locks are taken in one order: the file, the batch, the weeks.
-- They work in UTC, so that a view may show dates, and a day is always 24 hours.

CREATE FUNCTION batch.refuse(reason text) RETURNS void
LANGUAGE plpgsql VOLATILE AS $$
BEGIN
    RAISE 'refused: %', replace(reason, '_', ' ')
        USING ERRCODE = 'check_violation', CONSTRAINT = 'pgretire_' || reason;
END $$;

CREATE FUNCTION batch.week_of(instant timestamptz) RETURNS timestamptz
LANGUAGE sql STABLE AS $$ SELECT date_trunc('week', instant, 'UTC') $$;

-- Admits on a week of the family that holds the `subject`: 'input' or 'results'.
CREATE FUNCTION batch.admit(subject text, instant timestamptz) RETURNS void
LANGUAGE plpgsql VOLATILE AS $$
DECLARE
    family text := CASE subject WHEN 'input' THEN 'batch_templates' WHEN 'results' THEN 'batch_archive' END;
BEGIN
    CASE pgretire.try_admit(family, instant)
        WHEN 'active' THEN RETURN;
        WHEN 'retiring' THEN PERFORM batch.refuse(subject || '_retiring');
        WHEN 'retired' THEN PERFORM batch.refuse(subject || '_expired');
        ELSE PERFORM batch.refuse('week_missing');
    END CASE;
END $$;

-- Before storing a new file. Its week then stays at least until `expires_at`.
CREATE FUNCTION batch.check_upload(created_at timestamptz, expires_at timestamptz, max_expiry_seconds bigint)
RETURNS void LANGUAGE plpgsql VOLATILE AS $$
BEGIN
    IF (expires_at > created_at AND expires_at <= created_at + make_interval(secs => max_expiry_seconds))
        IS NOT TRUE
    THEN
        PERFORM batch.refuse('expiry_out_of_range');
    END IF;
    PERFORM batch.admit('input', created_at);
    PERFORM pgretire.keep_until('batch_templates', created_at, expires_at);
END $$;

CREATE FUNCTION batch.refuse_file(file_id batch.files.id%TYPE) RETURNS void
LANGUAGE sql VOLATILE AS $$
    SELECT batch.refuse(
        CASE WHEN EXISTS (SELECT FROM batch.files f WHERE f.id = $1) THEN 'file_deleted' ELSE 'unknown_file' END)
$$;

CREATE FUNCTION batch.refuse_batch(batch_id batch.batches.id%TYPE) RETURNS void
LANGUAGE sql VOLATILE AS $$
    SELECT batch.refuse(
        CASE WHEN EXISTS (SELECT FROM batch.batches b WHERE b.id = $1) THEN 'batch_deleted' ELSE 'unknown_batch' END)
$$;

-- Before creating a batch on a file, or adding lines to it. Returns when the file was uploaded.
CREATE FUNCTION batch.check_input(file_id batch.files.id%TYPE) RETURNS timestamptz
LANGUAGE plpgsql VOLATILE SET TimeZone = 'UTC' AS $$
DECLARE
    uploaded_at timestamptz;
BEGIN
    -- A deleted row is not locked, so no writer waits for its erasure.
    SELECT f.created_at INTO uploaded_at FROM batch.files f WHERE f.id = $1 AND f.deleted_at IS NULL FOR SHARE;
    IF NOT FOUND THEN
        PERFORM batch.refuse_file(file_id);
    END IF;
    PERFORM batch.admit('input', uploaded_at);
    RETURN uploaded_at;
END $$;

-- Before changing a batch or its requests: locks it, unless it is deleted.
CREATE FUNCTION batch.check_batch(
    batch_id batch.batches.id%TYPE,
    OUT created_at timestamptz, OUT finished boolean, OUT archive_bucket timestamptz
) LANGUAGE plpgsql VOLATILE SET TimeZone = 'UTC' AS $$
BEGIN
    SELECT b.created_at, b.counts_frozen_at IS NOT NULL, b.archive_bucket INTO created_at, finished, archive_bucket
    FROM batch.batches b WHERE b.id = $1 AND b.deleted_at IS NULL FOR NO KEY UPDATE;
    IF NOT FOUND THEN
        PERFORM batch.refuse_batch(batch_id);
    END IF;
END $$;

-- Before either kind of retry. `retiring` says whether either family is enabled.
-- Returns the archive week, if the batch has one.
CREATE FUNCTION batch.check_retry(
    batch_id batch.batches.id%TYPE, max_expiry_seconds bigint,
    retiring boolean DEFAULT true, at timestamptz DEFAULT NULL
) RETURNS timestamptz LANGUAGE plpgsql VOLATILE SET TimeZone = 'UTC' AS $$
DECLARE
    input record;
    uploaded_at timestamptz;
    locked record;
    cutoff timestamptz;
BEGIN
    SELECT b.file_id INTO input FROM batch.batches b WHERE b.id = $1 AND b.deleted_at IS NULL;
    IF NOT FOUND THEN
        PERFORM batch.refuse_batch(batch_id);
    END IF;
    IF input.file_id IS NOT NULL THEN
        uploaded_at := batch.check_input(input.file_id);
    END IF;
    -- Read under the lock: the batch may have been archived while we waited for it.
    locked := batch.check_batch(batch_id);
    IF locked.archive_bucket IS NOT NULL THEN
        PERFORM batch.admit('results', locked.archive_bucket);
    END IF;
    cutoff := least(locked.created_at, uploaded_at)
        + make_interval(days => ((max_expiry_seconds + 86399) / 86400 - 1)::integer);
    IF (NOT retiring OR coalesce(at, statement_timestamp()) <= cutoff) IS NOT TRUE THEN
        PERFORM batch.refuse('past_retry_cutoff');
    END IF;
    RETURN locked.archive_bucket;
END $$;

-- Before archiving. Returns the week to move the requests into and to store in `archive_bucket`.
CREATE FUNCTION batch.check_archive(batch_id batch.batches.id%TYPE, at timestamptz DEFAULT NULL)
RETURNS timestamptz LANGUAGE plpgsql VOLATILE SET TimeZone = 'UTC' AS $$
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
    FOR week IN SELECT generate_series(
        batch.week_of(locked.created_at), greatest(locked.created_at, coalesce(at, statement_timestamp())), '7 days')
    LOOP
        IF pgretire.try_admit('batch_archive', week) = 'active' THEN
            RETURN week;
        END IF;
    END LOOP;
    PERFORM batch.refuse('week_missing');
END $$;

-- Before reading results. Returns the archive week, if the batch has one. It locks no row, and is
-- STABLE so that it sees the batch as the statement that calls it does.
CREATE FUNCTION batch.check_results(batch_id batch.batches.id%TYPE) RETURNS timestamptz
LANGUAGE plpgsql STABLE SET TimeZone = 'UTC' AS $$
DECLARE
    week timestamptz;
BEGIN
    SELECT b.archive_bucket INTO week FROM batch.batches b WHERE b.id = $1 AND b.deleted_at IS NULL;
    IF NOT FOUND THEN
        PERFORM batch.refuse_batch(batch_id);
    END IF;
    IF week IS NOT NULL THEN
        PERFORM batch.admit('results', week);
    END IF;
    RETURN week;
END $$;
