-- The write path of the built-in tables.
-- Whatever changes a batch's answers also updates its row, so that a rival with an older snapshot fails.
-- Custom plans keep a statement from locking any week but its own.

DROP FUNCTION batch.upload, batch.create_batch, batch.finish, batch.archive, batch.retry,
    batch.delete_file, batch.delete_batch;

CREATE OR REPLACE FUNCTION batch.append(file_id bigint, bodies text[]) RETURNS batch.files
LANGUAGE plpgsql VOLATILE AS $$
#variable_conflict use_variable
DECLARE
    added integer := coalesce(cardinality(bodies), 0);
    file batch.files;
BEGIN
    IF array_ndims(bodies) > 1 OR array_position(bodies, NULL) > 0 THEN
        PERFORM batch.refuse('invalid_text');
    END IF;
    -- The stronger lock first: two appends that each shared the row would deadlock.
    UPDATE batch.files f SET lines = f.lines + added WHERE f.id = file_id AND f.deleted_at IS NULL
    RETURNING f.* INTO file;
    PERFORM batch.check_input(file_id);
    -- In the select list the two run side by side. In FROM, the lines would first be spooled to disk.
    INSERT INTO batch.request_templates (file_id, line, uploaded_at, body)
    SELECT file.id, generate_series(file.lines - added + 1, file.lines), file.created_at, unnest(bodies);
    RETURN file;
END $$;

-- Waits only if a rival has the same key, or is raising the week's promise too.
CREATE FUNCTION batch.promise_upload(file batch.files, object_key text) RETURNS batch.files
LANGUAGE plpgsql VOLATILE SET lock_timeout = '200ms' AS $$
#variable_conflict use_variable
BEGIN
    PERFORM batch.check_upload(file.created_at, file.expires_at);
    IF object_key IS NOT NULL THEN
        UPDATE batch.files f SET object_key = object_key, object_hash = sha256(convert_to(object_key, 'UTF8'))
        WHERE f.id = file.id RETURNING f.* INTO file;
    END IF;
    RETURN file;
END $$;

CREATE FUNCTION batch.begin_upload(owner text, expiry_seconds bigint, complete boolean, object_key text) RETURNS bigint
LANGUAGE plpgsql VOLATILE AS $$
#variable_conflict use_variable
DECLARE
    longest bigint := (batch.require_settings()).max_expiry_seconds;
    created_at timestamptz := batch.now();
    file_id bigint;
BEGIN
    PERFORM batch.check_owner(owner);
    IF octet_length(object_key) NOT BETWEEN 1 AND 1024 THEN
        PERFORM batch.refuse('invalid_text');
    END IF;
    IF expiry_seconds NOT BETWEEN 1 AND longest THEN
        PERFORM batch.refuse('expiry_out_of_range');
    END IF;
    INSERT INTO batch.files AS f (owner, created_at, expires_at, upload_complete)
    VALUES (owner, created_at, created_at + make_interval(secs => coalesce(expiry_seconds, longest)), complete IS NOT FALSE)
    RETURNING f.id INTO file_id;
    RETURN file_id;
END $$;

-- All that others may wait for. It comes after the lines, so that they wait briefly.
CREATE FUNCTION batch.end_upload(file batch.files, object_key text) RETURNS batch.files
LANGUAGE plpgsql VOLATILE AS $$
DECLARE
    has_counts boolean;
BEGIN
    LOOP
        BEGIN
            has_counts := false;
            PERFORM batch.add_to_counts(file.owner, 1, 0);
            has_counts := true;
            RETURN batch.promise_upload(file, object_key);
        EXCEPTION WHEN lock_not_available THEN
            IF NOT has_counts THEN
                RAISE;
            END IF;
        END;
        -- Whoever was in the way may be waiting for the counts.
        PERFORM pg_sleep(0.05);
    END LOOP;
END $$;

CREATE FUNCTION batch.upload(
    owner text, bodies text[],
    expiry_seconds bigint DEFAULT NULL, complete boolean DEFAULT true, object_key text DEFAULT NULL
) RETURNS batch.files LANGUAGE plpgsql VOLATILE AS $$
BEGIN
    RETURN batch.end_upload(batch.append(batch.begin_upload(owner, expiry_seconds, complete, object_key), bodies), object_key);
END $$;

CREATE FUNCTION batch.complete_upload(file_id bigint) RETURNS batch.files
LANGUAGE plpgsql VOLATILE AS $$
#variable_conflict use_variable
DECLARE
    file batch.files;
BEGIN
    UPDATE batch.files f SET upload_complete = true WHERE f.id = file_id AND f.deleted_at IS NULL
    RETURNING f.* INTO file;
    PERFORM batch.check_input(file_id);
    RETURN file;
END $$;

CREATE FUNCTION batch.create_batch(owner text, file_id bigint) RETURNS batch.batches
LANGUAGE plpgsql VOLATILE AS $$
#variable_conflict use_variable
DECLARE
    file batch.files;
    created batch.batches;
BEGIN
    PERFORM batch.check_owner(owner);
    PERFORM batch.lock_with_file(file_id, owner => owner);
    PERFORM batch.check_input(file_id);
    file := batch.read_file(file_id);
    IF NOT file.upload_complete THEN
        PERFORM batch.refuse('upload_incomplete');
    ELSIF file.lines = 0 THEN
        PERFORM batch.refuse('empty_file');
    END IF;
    INSERT INTO batch.batches AS b (owner, file_id, created_at, lines, live_lines)
    VALUES (owner, file_id, batch.now(), file.lines, file.lines) RETURNING b.* INTO created;
    INSERT INTO batch.requests (batch_id, line) SELECT created.id, generate_series(1, created.lines);
    PERFORM batch.add_to_counts(owner, 0, 1);
    RETURN created;
END $$;

-- Locks a batch that is unfinished, and refuses any other.
CREATE FUNCTION batch.lock_unfinished(batch_id bigint) RETURNS batch.batches
LANGUAGE plpgsql VOLATILE AS $$
#variable_conflict use_variable
DECLARE
    locked batch.batches;
BEGIN
    SELECT b.* INTO locked FROM batch.batches b WHERE b.id = batch_id AND b.deleted_at IS NULL FOR NO KEY UPDATE;
    IF NOT FOUND THEN
        PERFORM batch.refuse_batch(batch_id);
    ELSIF locked.counts_frozen_at IS NOT NULL THEN
        PERFORM batch.refuse('batch_finished');
    END IF;
    RETURN locked;
END $$;

-- Release 0.1.0 could leave unanswered requests in the archive of an unfinished batch. Nobody can answer those.
CREATE FUNCTION batch.has_pending(running batch.batches) RETURNS boolean
LANGUAGE plpgsql STABLE SET enable_seqscan = off AS $$
#variable_conflict use_variable
BEGIN
    IF running.archive_bucket IS NULL OR running.succeeded + running.failed >= running.lines THEN
        RETURN running.succeeded + running.failed < running.lines;
    END IF;
    RETURN EXISTS (SELECT FROM batch.requests r WHERE r.batch_id = running.id AND r.succeeded IS NULL);
END $$;

CREATE FUNCTION batch.cancel(batch_id bigint) RETURNS batch.batches
LANGUAGE plpgsql VOLATILE AS $$
#variable_conflict use_variable
DECLARE
    changed batch.batches := batch.lock_unfinished(batch_id);
BEGIN
    UPDATE batch.batches b SET counts_frozen_at = batch.now() WHERE b.id = batch_id RETURNING b.* INTO changed;
    RETURN changed;
END $$;

CREATE FUNCTION batch.finish(batch_id bigint) RETURNS batch.batches
LANGUAGE plpgsql VOLATILE AS $$
DECLARE
    running batch.batches := batch.lock_unfinished(batch_id);
BEGIN
    IF batch.has_pending(running) THEN
        PERFORM batch.refuse('requests_pending');
    END IF;
    RETURN batch.cancel(batch_id);
END $$;

-- Moves `most` live requests into the archive, or all of them.
CREATE FUNCTION batch.archive(batch_id bigint, most integer DEFAULT NULL) RETURNS batch.batches
LANGUAGE plpgsql VOLATILE AS $$
#variable_conflict use_variable
DECLARE
    week timestamptz := batch.check_archive(batch_id);
    columns text := 'batch_id, line, succeeded, result' || batch.carried_columns('batch.batch_requests_archive');
    changed batch.batches;
    moved integer;
BEGIN
    EXECUTE 'WITH taken AS (DELETE FROM batch.requests WHERE batch_id = $1 AND line <= $2 RETURNING ' || columns || ')
             INSERT INTO batch.batch_requests_archive (archive_bucket, ' || columns || ')
             OVERRIDING SYSTEM VALUE SELECT $3, * FROM taken'
    USING batch_id, batch.last_live_line(batch_id, most), week;
    GET DIAGNOSTICS moved = ROW_COUNT;
    UPDATE batch.batches b
    SET archive_bucket = week, live_lines = CASE WHEN moved = most THEN greatest(b.live_lines - moved, 0) ELSE 0 END
    WHERE b.id = batch_id RETURNING b.* INTO changed;
    RETURN changed;
END $$;

-- Makes archived requests live and unanswered, and counts them and the answers that they had.
CREATE FUNCTION batch.unarchive(
    batch_id bigint, week timestamptz, lines integer[], OUT requests bigint, OUT succeeded bigint, OUT failed bigint
) LANGUAGE plpgsql VOLATILE AS $$
DECLARE
    columns text := 'batch_id, line' || batch.carried_columns('batch.requests');
BEGIN
    EXECUTE 'WITH taken AS (
                 DELETE FROM batch.batch_requests_archive
                 WHERE archive_bucket = $1 AND batch_id = $2 AND ($3 IS NULL OR line = ANY ($3))
                 RETURNING succeeded, ' || columns || '
             ), moved AS (
                 INSERT INTO batch.requests (' || columns || ') OVERRIDING SYSTEM VALUE SELECT ' || columns || ' FROM taken
             )
             SELECT count(*), count(*) FILTER (WHERE succeeded), count(*) FILTER (WHERE NOT succeeded) FROM taken'
    INTO requests, succeeded, failed USING week, batch_id, lines;
END $$;

-- Makes the given requests, or with NULL all of them, live and unanswered again.
CREATE FUNCTION batch.retry(batch_id bigint, lines integer[] DEFAULT NULL) RETURNS batch.batches
LANGUAGE plpgsql VOLATILE SET plan_cache_mode = force_custom_plan AS $$
#variable_conflict use_variable
DECLARE
    week timestamptz;
    changed batch.batches;
    live record;
    archived record;
BEGIN
    PERFORM batch.lock_with_file((SELECT b.file_id FROM batch.batches b WHERE b.id = batch_id), batch_id);
    week := batch.check_retry(batch_id);
    changed := batch.read_batch(batch_id);
    IF lines IS NOT NULL THEN
        IF (cardinality(lines) > 0 AND 1 <= ALL (lines) AND changed.lines >= ALL (lines)) IS NOT TRUE THEN
            PERFORM batch.refuse('unknown_request');
        END IF;
        -- A cancelled batch that runs again also runs what it had left.
        lines := ARRAY(
            SELECT unnest(lines)
            UNION
            SELECT r.line FROM (
                SELECT l.line FROM batch.requests l WHERE l.batch_id = batch_id AND l.succeeded IS NULL
                UNION ALL
                SELECT a.line FROM batch.batch_requests_archive a
                WHERE a.archive_bucket = week AND a.batch_id = batch_id AND a.succeeded IS NULL
            ) r WHERE changed.counts_frozen_at IS NOT NULL AND changed.succeeded + changed.failed < changed.lines);
    END IF;

    WITH cleared AS (
        UPDATE batch.requests r
        SET succeeded = NULL, result = NULL, lease_id = NULL, lease_expires_at = DEFAULT, lease_count = 0
        WHERE r.batch_id = batch_id AND (lines IS NULL OR r.line = ANY (lines))
    )
    SELECT count(*) AS requests, count(*) FILTER (WHERE r.succeeded) AS succeeded,
           count(*) FILTER (WHERE NOT r.succeeded) AS failed
    INTO live FROM batch.requests r WHERE r.batch_id = batch_id AND (lines IS NULL OR r.line = ANY (lines));
    archived := batch.unarchive(batch_id, week, lines);
    IF live.requests + archived.requests <> coalesce(cardinality(lines), changed.lines) THEN
        PERFORM batch.refuse('rows_missing');
    END IF;
    UPDATE batch.batches b
    SET counts_frozen_at = NULL, live_lines = b.live_lines + archived.requests,
        succeeded = b.succeeded - live.succeeded - archived.succeeded, failed = b.failed - live.failed - archived.failed
    WHERE b.id = batch_id RETURNING b.* INTO changed;
    RETURN changed;
END $$;
