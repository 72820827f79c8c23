-- The steps of the sweeps, with the outcomes that V1 describes. `at` is the sweeper's clock.
-- Whatever erases lines also raises `erased_lines`, which ends the time for undeleting.

DROP FUNCTION batch.empty_batch, batch.empty_file;

-- A table that has held a week's rows, if it exists and its parent does not show it. Attaching it would bring them back,
-- also after its bucket was closed. An OID may be another table's after a restore, so the columns must fit too.
CREATE FUNCTION batch.detached_table(family text, instant timestamptz) RETURNS regclass
LANGUAGE plpgsql VOLATILE AS $$
#variable_conflict use_variable
DECLARE
    week record;
BEGIN
    FOR week IN
        SELECT c.oid, EXISTS (
            SELECT FROM pg_catalog.pg_inherits i WHERE i.inhrelid = c.oid AND i.inhparent = f.parent AND NOT i.inhdetachpending
        ) AS attached
        FROM pgretire.buckets b JOIN pgretire.families f ON f.name = b.family
        JOIN pg_catalog.pg_class c
          ON c.oid = ANY (ARRAY[b.relation, b.last_oid, pgretire.table_named(b.table_schema, b.table_name)]::oid[])
        WHERE b.family = family AND b.lower_bound <= instant AND b.upper_bound > instant
          AND (b.state <> 'retired' OR b.fate <> 'dropped') AND c.relkind IN ('r', 'p') AND EXISTS (
            SELECT FROM pg_catalog.pg_attribute a WHERE a.attrelid = c.oid AND a.attname IN ('uploaded_at', 'archive_bucket'))
    LOOP
        IF NOT week.attached THEN
            RETURN week.oid;
        END IF;
        -- This locks it for a moment, so the next plan knows of an ATTACH that has just committed.
        PERFORM pg_relation_size(week.oid);
    END LOOP;
    IF FOUND OR NOT EXISTS (
        SELECT FROM pgretire.buckets b WHERE b.family = family AND b.lower_bound <= instant AND b.upper_bound > instant
          AND (b.state <> 'retired' OR b.fate <> 'dropped'))
    THEN
        RETURN NULL;
    END IF;
    -- Someone else has dropped the week's table. In a merge, its rows are now in a neighbour that is detached too.
    RETURN (SELECT b.relation FROM pgretire.buckets b JOIN pg_catalog.pg_class c ON c.oid = b.relation
            WHERE b.family = family AND b.state = 'active' AND NOT c.relispartition LIMIT 1);
END $$;

-- After erasing through the parent: someone may have detached the week since the step looked.
CREATE FUNCTION batch.require_attached(family text, instant timestamptz) RETURNS void
LANGUAGE plpgsql VOLATILE AS $$
BEGIN
    PERFORM pgretire.require(batch.detached_table(family, instant) IS NULL, 'its week was detached during the erasure');
END $$;

CREATE FUNCTION batch.empty_batch(batch_id bigint, most integer, at timestamptz, OUT outcome text, OUT rows bigint)
LANGUAGE plpgsql VOLATILE SET plan_cache_mode = force_custom_plan AS $$
#variable_conflict use_variable
DECLARE
    doomed batch.batches;
    week_state text := 'retired';
    last bigint;
BEGIN
    rows := 0;
    SELECT b.* INTO doomed FROM batch.batches b
    WHERE b.id = $1 AND b.deleted_at IS NOT NULL AND b.erased_at IS NULL AND coalesce(b.erase_at <= at, true)
    FOR NO KEY UPDATE SKIP LOCKED;
    IF doomed.archive_bucket IS NOT NULL THEN
        week_state := pgretire.try_admit('batch_archive', doomed.archive_bucket);
    END IF;
    IF doomed.id IS NULL OR week_state = 'retiring' OR batch.results_are_held(doomed.created_at, doomed.archive_bucket)
        OR batch.detached_table('batch_archive', doomed.archive_bucket) IS NOT NULL
    THEN
        SELECT 'waiting' INTO outcome FROM batch.batches b
        WHERE b.id = $1 AND b.deleted_at IS NOT NULL AND b.erased_at IS NULL AND coalesce(b.erase_at <= at, true);
        RETURN;
    END IF;

    -- By ranges of lines, so that no chunk wades through the dead rows of those before it.
    last := doomed.erased_lines::bigint + most;
    IF last < doomed.lines AND (doomed.live_lines > 0 OR week_state <> 'retired') THEN
        outcome := 'partly';
    ELSE
        outcome := 'done';
        last := 2147483647;
    END IF;
    UPDATE batch.batches b SET erased_lines = least(last, b.lines) WHERE b.id = $1;
    WITH live AS (
        DELETE FROM batch.requests r
        WHERE r.batch_id = $1 AND r.line > doomed.erased_lines AND r.line <= last RETURNING 1
    ), archived AS (
        DELETE FROM batch.batch_requests_archive a
        WHERE a.archive_bucket = doomed.archive_bucket
          AND a.batch_id = $1 AND a.line > doomed.erased_lines AND a.line <= last RETURNING 1
    )
    SELECT (SELECT count(*) FROM live) + (SELECT count(*) FROM archived) INTO rows;
    PERFORM batch.require_attached('batch_archive', doomed.archive_bucket);
END $$;

CREATE FUNCTION batch.empty_file(file_id bigint, most integer, at timestamptz, OUT outcome text, OUT rows bigint)
LANGUAGE plpgsql VOLATILE SET plan_cache_mode = force_custom_plan SET enable_seqscan = off SET jit = off AS $$
#variable_conflict use_variable
DECLARE
    doomed batch.files;
    week_state text := 'retiring';
    last bigint;
BEGIN
    rows := 0;
    SELECT f.* INTO doomed FROM batch.files f
    WHERE f.id = $1 AND f.deleted_at IS NOT NULL AND f.erased_at IS NULL AND coalesce(f.erase_at <= at, true)
    FOR NO KEY UPDATE SKIP LOCKED;
    IF FOUND THEN
        week_state := pgretire.try_admit('batch_templates', doomed.created_at);
        -- Nothing can read the file any more, so its batches could never finish.
        UPDATE batch.batches b SET counts_frozen_at = at WHERE b.id = ANY (ARRAY(
            SELECT u.id FROM batch.batches u WHERE u.file_id = $1 AND u.counts_frozen_at IS NULL AND u.deleted_at IS NULL
            FOR NO KEY UPDATE SKIP LOCKED));
    END IF;
    -- No batch on it can become unfinished again: whatever does that checks the tombstone under the row's lock.
    IF week_state = 'retiring' OR batch.is_held('batch_templates', doomed.created_at) OR EXISTS (
        SELECT FROM batch.batches b WHERE b.file_id = $1 AND b.counts_frozen_at IS NULL AND b.deleted_at IS NULL)
        OR batch.detached_table('batch_templates', doomed.created_at) IS NOT NULL
    THEN
        SELECT 'waiting' INTO outcome FROM batch.files f
        WHERE f.id = $1 AND f.deleted_at IS NOT NULL AND f.erased_at IS NULL AND coalesce(f.erase_at <= at, true);
        RETURN;
    END IF;

    last := doomed.erased_lines::bigint + most;
    IF last < doomed.lines AND week_state <> 'retired' THEN
        outcome := 'partly';
    ELSE
        outcome := 'done';
        last := 2147483647;
    END IF;
    UPDATE batch.files f SET erased_lines = least(last, f.lines) WHERE f.id = $1;
    -- Also in a retired week, which may be attached again and not yet adopted.
    DELETE FROM batch.request_templates t
    WHERE t.uploaded_at = doomed.created_at AND t.file_id = $1 AND t.line > doomed.erased_lines AND t.line <= last;
    GET DIAGNOSTICS rows = ROW_COUNT;
    PERFORM batch.require_attached('batch_templates', doomed.created_at);
END $$;

CREATE OR REPLACE FUNCTION batch.archive_step(
    batch_id bigint, most integer, finished_by timestamptz, at timestamptz, OUT outcome text, OUT rows bigint
) LANGUAGE plpgsql VOLATILE SET plan_cache_mode = force_custom_plan AS $$
#variable_conflict use_variable
DECLARE
    finished batch.batches;
    week_state text := 'active';
    remaining integer;
BEGIN
    rows := 0;
    SELECT b.* INTO finished FROM batch.batches b
    WHERE b.id = $1 AND b.counts_frozen_at <= finished_by AND b.deleted_at IS NULL AND b.live_lines > 0
    FOR NO KEY UPDATE SKIP LOCKED;
    IF NOT FOUND THEN
        SELECT 'waiting' INTO outcome FROM batch.batches b
        WHERE b.id = $1 AND b.counts_frozen_at <= finished_by AND b.deleted_at IS NULL AND b.live_lines > 0;
        RETURN;
    END IF;
    -- A key or a trigger could carry the move's DELETE into any table.
    IF EXISTS (SELECT FROM pgretire.holds h WHERE h.family IS NULL) AND EXISTS (
        SELECT FROM pg_catalog.pg_trigger t WHERE t.tgrelid = 'batch.requests'::regclass AND t.tgtype & 8 <> 0 AND t.tgenabled <> 'D'
    ) THEN
        outcome := 'waiting';
        RETURN;
    END IF;
    IF finished.archive_bucket IS NOT NULL THEN
        week_state := pgretire.try_admit('batch_archive', finished.archive_bucket);
    END IF;
    IF week_state = 'retired' THEN
        PERFORM pgretire.pin_holds();
    END IF;

    IF week_state IN ('active', 'missing') THEN
        PERFORM set_config('pgretire.now', at::text, true);
        remaining := (batch.archive(batch_id, most)).live_lines;
    ELSIF week_state = 'retiring' OR batch.results_are_held(finished.created_at, finished.archive_bucket) THEN
        outcome := 'waiting';
        RETURN;
    ELSE
        -- The batch has expired as a whole, and no drop will ever take the requests that a retry left live.
        DELETE FROM batch.requests r WHERE r.batch_id = $1 AND r.line <= batch.last_live_line($1, most);
        GET DIAGNOSTICS rows = ROW_COUNT;
        remaining := CASE WHEN rows = most THEN greatest(finished.live_lines - most, 0) ELSE 0 END;
        UPDATE batch.batches b SET live_lines = remaining WHERE b.id = $1;
    END IF;
    rows := finished.live_lines - remaining;
    outcome := CASE WHEN remaining = 0 THEN 'done' ELSE 'partly' END;
END $$;

-- Recounts the owners that were last checked before `stale`. Writers change an object and its count in one
-- transaction, so the drift that one snapshot shows stays true, and nothing is locked while counting.
CREATE OR REPLACE FUNCTION batch.recount(
    owners text[], stale timestamptz, at timestamptz, OUT done bigint, OUT corrected bigint, OUT waiting bigint
) LANGUAGE plpgsql VOLATILE AS $$
#variable_conflict use_variable
DECLARE
    drifts record;
    locked text[];
BEGIN
    SELECT array_agg(o.owner) AS owners, array_agg(coalesce(c.checked_at, '-infinity')) AS checks,
           array_agg((SELECT count(*) FROM batch.files f WHERE f.owner = o.owner AND f.erased_at IS NULL)
                     - coalesce(c.files, 0)) AS files,
           array_agg((SELECT count(*) FROM batch.batches b WHERE b.owner = o.owner AND b.erased_at IS NULL)
                     - coalesce(c.batches, 0)) AS batches
    INTO drifts
    FROM (SELECT DISTINCT unnest(owners)) o (owner) LEFT JOIN batch.owner_counts c USING (owner)
    WHERE coalesce(c.checked_at, '-infinity') < stale;
    locked := batch.lock_counts(drifts.owners);
    waiting := coalesce(cardinality(drifts.owners), 0) - cardinality(locked);
    -- If `checked_at` has moved, a rival has added the same drift already.
    WITH recounted AS (
        UPDATE batch.owner_counts c SET files = c.files + d.files, batches = c.batches + d.batches, checked_at = at
        FROM unnest(drifts.owners, drifts.checks, drifts.files, drifts.batches) d (owner, checked_at, files, batches)
        WHERE c.owner = d.owner AND d.owner = ANY (locked) AND c.checked_at = d.checked_at
        RETURNING d.files <> 0 OR d.batches <> 0 AS drifted
    )
    SELECT count(*), count(*) FILTER (WHERE r.drifted) INTO done, corrected FROM recounted r;
END $$;
