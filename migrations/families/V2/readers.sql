-- An unfinished batch's unanswered requests, whether or not they are leased.
-- The statistics never know a new batch, so the planner would sort all of it for every page.
CREATE OR REPLACE FUNCTION batch.read_pending(batch_id bigint, after integer, size integer)
RETURNS TABLE (line integer, body text)
LANGUAGE plpgsql STABLE SET plan_cache_mode = force_custom_plan SET enable_sort = off SET enable_seqscan = off AS $$
#variable_conflict use_variable
DECLARE
    running batch.batches := batch.read_batch(batch_id);
    uploaded_at timestamptz;
    lines integer[];
BEGIN
    PERFORM batch.page_end(after, size, running.lines);
    IF running.counts_frozen_at IS NOT NULL THEN
        PERFORM batch.refuse('batch_finished');
    END IF;
    uploaded_at := (batch.read_file(running.file_id)).created_at;
    PERFORM batch.admit('input', uploaded_at);
    lines := ARRAY(
        SELECT r.line FROM batch.requests r WHERE r.batch_id = batch_id AND r.line > after AND r.succeeded IS NULL
        ORDER BY r.line LIMIT size);
    FOR line, body IN SELECT * FROM ROWS FROM (unnest(lines), batch.bodies_of(running.file_id, uploaded_at, lines)) LOOP
        IF body IS NULL THEN
            PERFORM batch.refuse('rows_missing');
        END IF;
        RETURN NEXT;
    END LOOP;
END $$;

-- An owner's files, newest first: `size` of those before the id `before`, or of all.
-- Comparing rows keeps the planner from walking the primary key through every other owner's.
CREATE FUNCTION batch.list_files(owner text, before bigint, size integer) RETURNS SETOF batch.files
LANGUAGE plpgsql STABLE SET enable_sort = off AS $$
#variable_conflict use_variable
BEGIN
    size := batch.page_end(0, size, size);
    RETURN QUERY SELECT f.* FROM batch.files f
    WHERE f.owner >= owner AND (f.owner, f.id) < (owner, coalesce(before, 9223372036854775807)) AND f.deleted_at IS NULL
    ORDER BY f.owner DESC, f.id DESC LIMIT size;
END $$;

CREATE FUNCTION batch.list_batches(owner text, before bigint, size integer) RETURNS SETOF batch.batches
LANGUAGE plpgsql STABLE SET enable_sort = off AS $$
#variable_conflict use_variable
BEGIN
    size := batch.page_end(0, size, size);
    RETURN QUERY SELECT b.* FROM batch.batches b
    WHERE b.owner >= owner AND (b.owner, b.id) < (owner, coalesce(before, 9223372036854775807)) AND b.deleted_at IS NULL
    ORDER BY b.owner DESC, b.id DESC LIMIT size;
END $$;

-- The date that the registry has promised for a batch's archive week, or for the week that it would be
-- archived in. Once the week has gone, the time at which it went.
CREATE FUNCTION batch.kept_until(results batch.batches) RETURNS timestamptz
LANGUAGE plpgsql STABLE SECURITY DEFINER SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    instant timestamptz := coalesce(results.archive_bucket, results.created_at);
    promised timestamptz;
BEGIN
    SELECT (SELECT n.keep_until FROM pgretire.bucket_notes n WHERE n.bucket_id = b.id) INTO promised
    FROM pgretire.buckets b
    WHERE b.family = 'batch_archive' AND b.state <> 'retired'
      AND b.upper_bound > instant AND b.lower_bound <= coalesce(results.archive_bucket, 'infinity')
    ORDER BY b.lower_bound LIMIT 1;
    IF FOUND THEN
        RETURN promised;
    END IF;
    RETURN (SELECT max(b.retired_at) FROM pgretire.buckets b
            WHERE b.family = 'batch_archive' AND b.state = 'retired' AND b.fate IS DISTINCT FROM 'replaced'
              AND b.upper_bound > results.archive_bucket AND b.lower_bound <= results.archive_bucket);
END $$;
