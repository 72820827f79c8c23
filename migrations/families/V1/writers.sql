-- The write path of the built-in tables. `at` is "now"; NULL takes the server's clock.
-- Whatever changes a batch's requests also updates its row, so that a rival with an older snapshot fails.
-- Custom plans keep a statement from locking any week but its own.

CREATE FUNCTION batch.add_to_counts(owner text, files integer, batches integer) RETURNS void
LANGUAGE sql VOLATILE AS $$
    INSERT INTO batch.owner_counts AS c (owner, files, batches) VALUES ($1, $2, $3)
    ON CONFLICT (owner) DO UPDATE SET files = c.files + $2, batches = c.batches + $3
$$;

CREATE FUNCTION batch.check_owner(owner text) RETURNS void
LANGUAGE sql VOLATILE AS $$
    SELECT batch.refuse('invalid_text') WHERE (octet_length(owner) BETWEEN 1 AND 1024) IS NOT TRUE
$$;

CREATE FUNCTION batch.append(file_id bigint, bodies text[]) RETURNS batch.files
LANGUAGE plpgsql VOLATILE AS $$
DECLARE
    file batch.files;
BEGIN
    -- The stronger lock first: two appends that each shared the row would deadlock.
    UPDATE batch.files f SET lines = f.lines + coalesce(cardinality(bodies), 0)
    WHERE f.id = $1 AND f.deleted_at IS NULL RETURNING * INTO file;
    PERFORM batch.check_input(file_id);
    INSERT INTO batch.request_templates (file_id, line, uploaded_at, body)
    SELECT file.id, file.lines - cardinality(bodies) + given.position, file.created_at, given.body
    FROM unnest(bodies) WITH ORDINALITY AS given (body, position);
    RETURN file;
END $$;

CREATE FUNCTION batch.upload(
    owner text, bodies text[], max_expiry_seconds bigint,
    expiry_seconds bigint DEFAULT NULL, object_key text DEFAULT NULL, at timestamptz DEFAULT NULL
) RETURNS batch.files LANGUAGE plpgsql VOLATILE AS $$
DECLARE
    file batch.files;
BEGIN
    PERFORM batch.check_owner(owner);
    IF octet_length(object_key) NOT BETWEEN 1 AND 1024 THEN
        PERFORM batch.refuse('invalid_text');
    END IF;
    file.created_at := coalesce(at, statement_timestamp());
    expiry_seconds := coalesce(expiry_seconds, max_expiry_seconds);
    -- Left NULL, which the check refuses, where the sum could overflow.
    IF expiry_seconds BETWEEN 0 AND max_expiry_seconds THEN
        file.expires_at := file.created_at + make_interval(secs => expiry_seconds);
    END IF;
    PERFORM batch.check_upload(file.created_at, file.expires_at, max_expiry_seconds);
    INSERT INTO batch.files (owner, created_at, expires_at, object_key, object_hash)
    VALUES (owner, file.created_at, file.expires_at, object_key, sha256(convert_to(object_key, 'UTF8')))
    RETURNING id INTO file.id;
    file := batch.append(file.id, bodies);
    -- Last, so that the owner's other writers wait as briefly as possible.
    PERFORM batch.add_to_counts(owner, 1, 0);
    RETURN file;
END $$;

CREATE FUNCTION batch.create_batch(owner text, file_id bigint, at timestamptz DEFAULT NULL) RETURNS batch.batches
LANGUAGE plpgsql VOLATILE AS $$
DECLARE
    created batch.batches;
BEGIN
    PERFORM batch.check_owner(owner);
    PERFORM batch.check_input(file_id);
    INSERT INTO batch.batches (owner, file_id, created_at, lines, live_lines)
    SELECT $1, f.id, coalesce(at, statement_timestamp()), f.lines, f.lines
    FROM batch.files f WHERE f.id = $2 AND f.lines > 0
    RETURNING * INTO created;
    IF NOT FOUND THEN
        PERFORM batch.refuse('empty_file');
    END IF;
    INSERT INTO batch.requests (batch_id, line) SELECT created.id, generate_series(1, created.lines);
    PERFORM batch.add_to_counts(owner, 0, 1);
    RETURN created;
END $$;

-- The three arrays run side by side. It makes one index probe an answer: as a join, the planner would
-- go by statistics that never know a new batch, and read all of it.
CREATE FUNCTION batch.record(batch_id bigint, lines integer[], successes boolean[], results text[])
RETURNS batch.batches LANGUAGE plpgsql VOLATILE SET enable_seqscan = off AS $$
DECLARE
    changed batch.batches;
    given record;
BEGIN
    IF (batch.check_batch(batch_id)).finished THEN
        PERFORM batch.refuse('batch_finished');
    END IF;
    FOR given IN SELECT * FROM unnest(lines, successes, results) AS answers (line, succeeded, result) LOOP
        UPDATE batch.requests r SET succeeded = given.succeeded, result = given.result
        WHERE r.batch_id = $1 AND r.line = given.line AND r.succeeded IS NULL;
        IF NOT FOUND OR given.succeeded IS NULL OR given.result IS NULL THEN
            PERFORM batch.refuse('request_not_pending');
        END IF;
    END LOOP;
    UPDATE batch.batches b
    SET succeeded = b.succeeded + (SELECT count(*) FROM unnest(successes) success WHERE success),
        failed = b.failed + (SELECT count(*) FROM unnest(successes) success WHERE NOT success)
    WHERE b.id = $1 RETURNING * INTO changed;
    RETURN changed;
END $$;

CREATE FUNCTION batch.finish(batch_id bigint, at timestamptz DEFAULT NULL) RETURNS batch.batches
LANGUAGE plpgsql VOLATILE AS $$
DECLARE
    changed batch.batches;
BEGIN
    IF (batch.check_batch(batch_id)).finished THEN
        PERFORM batch.refuse('batch_finished');
    END IF;
    UPDATE batch.batches b SET counts_frozen_at = coalesce(at, statement_timestamp())
    WHERE b.id = $1 RETURNING * INTO changed;
    RETURN changed;
END $$;

-- Moves `most` live requests into the archive, or all of them.
CREATE FUNCTION batch.archive(batch_id bigint, most integer DEFAULT NULL, at timestamptz DEFAULT NULL)
RETURNS batch.batches LANGUAGE plpgsql VOLATILE SET plan_cache_mode = force_custom_plan AS $$
DECLARE
    week timestamptz := batch.check_archive(batch_id, at);
    changed batch.batches;
    moved integer;
BEGIN
    WITH taken AS (
        DELETE FROM batch.requests r WHERE r.batch_id = $1 AND r.line <= batch.last_live_line($1, most)
        RETURNING r.*
    )
    INSERT INTO batch.batch_requests_archive (batch_id, line, archive_bucket, succeeded, result)
    SELECT t.batch_id, t.line, week, t.succeeded, t.result FROM taken t;
    GET DIAGNOSTICS moved = ROW_COUNT;
    UPDATE batch.batches b
    SET archive_bucket = week, live_lines = CASE WHEN moved = most THEN greatest(b.live_lines - moved, 0) ELSE 0 END
    WHERE b.id = $1 RETURNING * INTO changed;
    RETURN changed;
END $$;

-- Where a batch's first `most` live requests end.
CREATE FUNCTION batch.last_live_line(batch_id bigint, most integer) RETURNS integer
LANGUAGE sql STABLE SET enable_sort = off AS $$
    SELECT coalesce(
        (SELECT r.line FROM batch.requests r WHERE r.batch_id = $1 AND $2 IS NOT NULL
         ORDER BY r.line OFFSET $2 - 1 LIMIT 1),
        2147483647)
$$;

-- Makes the given requests, or with NULL all of them, live and unanswered again.
CREATE FUNCTION batch.retry(
    batch_id bigint, lines integer[], max_expiry_seconds bigint,
    retiring boolean DEFAULT true, at timestamptz DEFAULT NULL
) RETURNS batch.batches LANGUAGE plpgsql VOLATILE SET plan_cache_mode = force_custom_plan AS $$
DECLARE
    week timestamptz := batch.check_retry(batch_id, max_expiry_seconds, retiring, at);
    total integer := (SELECT b.lines FROM batch.batches b WHERE b.id = $1);
    wanted integer[] := ARRAY(SELECT DISTINCT unnest(lines));
    changed batch.batches;
    taken record;
BEGIN
    IF lines IS NOT NULL AND (cardinality(wanted) > 0 AND 1 <= ALL (wanted) AND total >= ALL (wanted)) IS NOT TRUE THEN
        PERFORM batch.refuse('unknown_request');
    END IF;
    WITH live AS (
        SELECT r.succeeded FROM batch.requests r WHERE r.batch_id = $1 AND (lines IS NULL OR r.line = ANY (wanted))
    ), cleared AS (
        UPDATE batch.requests r SET succeeded = NULL, result = NULL
        WHERE r.batch_id = $1 AND (lines IS NULL OR r.line = ANY (wanted)) AND r.succeeded IS NOT NULL
    ), archived AS (
        DELETE FROM batch.batch_requests_archive a
        WHERE a.archive_bucket = week AND a.batch_id = $1 AND (lines IS NULL OR a.line = ANY (wanted))
        RETURNING a.line, a.succeeded
    ), moved AS (
        INSERT INTO batch.requests (batch_id, line) SELECT $1, a.line FROM archived a
    )
    SELECT count(*) AS found, count(*) FILTER (WHERE was_archived) AS moved,
           count(*) FILTER (WHERE succeeded) AS succeeded, count(*) FILTER (WHERE NOT succeeded) AS failed
    INTO taken
    FROM (SELECT succeeded, false FROM live UNION ALL SELECT succeeded, true FROM archived) r (succeeded, was_archived);
    IF taken.found <> (CASE WHEN lines IS NULL THEN total ELSE cardinality(wanted) END) THEN
        PERFORM batch.refuse('rows_missing');
    END IF;
    UPDATE batch.batches b
    SET counts_frozen_at = NULL, live_lines = b.live_lines + taken.moved,
        succeeded = b.succeeded - taken.succeeded, failed = b.failed - taken.failed
    WHERE b.id = $1 RETURNING * INTO changed;
    RETURN changed;
END $$;

CREATE FUNCTION batch.delete_file(file_id bigint, at timestamptz DEFAULT NULL) RETURNS void
LANGUAGE plpgsql VOLATILE AS $$
BEGIN
    UPDATE batch.files f SET deleted_at = coalesce(at, statement_timestamp()) WHERE f.id = $1 AND f.deleted_at IS NULL;
    IF NOT FOUND THEN
        PERFORM batch.refuse_file(file_id);
    END IF;
END $$;

CREATE FUNCTION batch.delete_batch(batch_id bigint, at timestamptz DEFAULT NULL) RETURNS void
LANGUAGE plpgsql VOLATILE AS $$
BEGIN
    PERFORM batch.check_batch(batch_id);
    UPDATE batch.batches b SET deleted_at = coalesce(at, statement_timestamp()) WHERE b.id = $1;
END $$;
