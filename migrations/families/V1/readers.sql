-- The read path of the built-in tables. Each function is STABLE, so that its statements share one
-- snapshot: a request that is being archived or retried is seen exactly once.

CREATE FUNCTION batch.read_file(file_id bigint) RETURNS batch.files
LANGUAGE plpgsql STABLE AS $$
DECLARE
    file batch.files;
BEGIN
    SELECT * INTO file FROM batch.files f WHERE f.id = $1 AND f.deleted_at IS NULL;
    IF NOT FOUND THEN
        PERFORM batch.refuse_file(file_id);
    END IF;
    RETURN file;
END $$;

CREATE FUNCTION batch.read_batch(batch_id bigint) RETURNS batch.batches
LANGUAGE plpgsql STABLE AS $$
DECLARE
    found_batch batch.batches;
BEGIN
    SELECT * INTO found_batch FROM batch.batches b WHERE b.id = $1 AND b.deleted_at IS NULL;
    IF NOT FOUND THEN
        PERFORM batch.refuse_batch(batch_id);
    END IF;
    RETURN found_batch;
END $$;

-- The last line of the page that follows line `after`, out of `lines`.
CREATE FUNCTION batch.page_end(after integer, size integer, lines integer) RETURNS integer
LANGUAGE plpgsql STABLE AS $$
BEGIN
    IF (after >= 0 AND size BETWEEN 1 AND 100000) IS NOT TRUE THEN
        PERFORM batch.refuse('page_out_of_range');
    END IF;
    RETURN greatest(least(after::bigint + size, lines), after);
END $$;

CREATE FUNCTION batch.read_lines(file_id bigint, after integer, size integer)
RETURNS TABLE (line integer, body text) LANGUAGE plpgsql STABLE SET plan_cache_mode = force_custom_plan AS $$
DECLARE
    file batch.files := batch.read_file(file_id);
    last integer := batch.page_end(after, size, file.lines);
    returned integer;
BEGIN
    PERFORM batch.admit('input', file.created_at);
    RETURN QUERY SELECT t.line, t.body FROM batch.request_templates t
    WHERE t.uploaded_at = file.created_at AND t.file_id = $1 AND t.line > after AND t.line <= last
    ORDER BY t.line;
    GET DIAGNOSTICS returned = ROW_COUNT;
    IF returned <> last - after THEN
        PERFORM batch.refuse('rows_missing');
    END IF;
END $$;

-- An unfinished batch's unanswered requests. It may go on reading a file that has been deleted.
-- The statistics never know a new batch, so the planner would sort all of it for every page.
CREATE FUNCTION batch.read_pending(batch_id bigint, after integer, size integer)
RETURNS TABLE (line integer, body text)
LANGUAGE plpgsql STABLE SET plan_cache_mode = force_custom_plan SET enable_sort = off AS $$
DECLARE
    running batch.batches := batch.read_batch(batch_id);
    week timestamptz := (SELECT f.created_at FROM batch.files f WHERE f.id = running.file_id);
BEGIN
    PERFORM batch.page_end(after, size, running.lines);
    IF running.counts_frozen_at IS NOT NULL THEN
        PERFORM batch.refuse('batch_finished');
    END IF;
    PERFORM batch.admit('input', week);
    FOR line, body IN
        SELECT r.line, (
            SELECT t.body FROM batch.request_templates t
            WHERE t.uploaded_at = week AND t.file_id = running.file_id AND t.line = r.line)
        FROM batch.requests r WHERE r.batch_id = $1 AND r.line > after AND r.succeeded IS NULL
        ORDER BY r.line LIMIT size
    LOOP
        IF body IS NULL THEN
            PERFORM batch.refuse('rows_missing');
        END IF;
        RETURN NEXT;
    END LOOP;
END $$;

CREATE FUNCTION batch.read_results(batch_id bigint, after integer, size integer)
RETURNS TABLE (line integer, succeeded boolean, result text)
LANGUAGE plpgsql STABLE SET plan_cache_mode = force_custom_plan AS $$
DECLARE
    week timestamptz := batch.check_results(batch_id);
    last integer := batch.page_end(after, size, (batch.read_batch(batch_id)).lines);
    returned integer;
BEGIN
    RETURN QUERY
    SELECT r.line, r.succeeded, r.result FROM batch.requests r
    WHERE r.batch_id = $1 AND r.line > after AND r.line <= last
    UNION ALL
    SELECT a.line, a.succeeded, a.result FROM batch.batch_requests_archive a
    WHERE a.archive_bucket = week AND a.batch_id = $1 AND a.line > after AND a.line <= last
    ORDER BY 1;
    -- A week that was emptied behind the registry's back must not pass for a short batch either.
    GET DIAGNOSTICS returned = ROW_COUNT;
    IF returned <> last - after THEN
        PERFORM batch.refuse('rows_missing');
    END IF;
END $$;
