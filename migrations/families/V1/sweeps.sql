-- The steps of the sweeps. They run in the sweeper's READ COMMITTED transactions, and leave a row that
-- someone else has locked for a later walk.
--
-- A step on one object goes through at most `most` lines. Its `outcome` is 'done', 'partly', 'waiting',
-- or NULL if the object needs no work.

-- Whether a legal hold overlaps a family's week. Whoever deletes calls pgretire.pin_holds() first.
CREATE FUNCTION batch.is_held(family text, instant timestamptz) RETURNS boolean
LANGUAGE plpgsql STABLE AS $$
BEGIN
    RETURN EXISTS (
        SELECT FROM pgretire.holds h
        WHERE (h.family IS NULL OR h.family = $1)
          AND h.lower_bound < batch.week_of(instant) + interval '168 hours' AND batch.week_of(instant) < h.upper_bound);
END $$;

-- Live requests count as data of the week in which their batch was created.
CREATE FUNCTION batch.results_are_held(created_at timestamptz, archive_bucket timestamptz) RETURNS boolean
LANGUAGE sql STABLE AS $$
    SELECT batch.is_held('batch_archive', created_at) OR batch.is_held('batch_archive', archive_bucket)
$$;

-- Locks the rows of counts that are free, creating those that are missing, and returns their owners.
-- It waits in earnest only for the first, while it holds none, so no writer queues behind a wait.
CREATE FUNCTION batch.lock_counts(owners text[]) RETURNS text[]
LANGUAGE plpgsql VOLATILE SET lock_timeout = '250ms' AS $$
DECLARE
    wanted text;
    locked text[] := '{}';
BEGIN
    FOR wanted IN SELECT o.owner FROM unnest(owners) WITH ORDINALITY o (owner, position)
                  GROUP BY o.owner ORDER BY min(o.position)
    LOOP
        BEGIN
            INSERT INTO batch.owner_counts AS c (owner) VALUES (wanted)
            ON CONFLICT (owner) DO UPDATE SET files = c.files WHERE false;
            locked := locked || wanted;
        EXCEPTION WHEN lock_not_available THEN
            NULL;
        END;
        SET LOCAL lock_timeout = '1ms';
    END LOOP;
    RETURN locked;
END $$;

CREATE FUNCTION batch.empty_batch(batch_id bigint, most integer, OUT outcome text, OUT rows bigint)
LANGUAGE plpgsql VOLATILE SET plan_cache_mode = force_custom_plan AS $$
DECLARE
    doomed batch.batches;
    week_state text := 'retired';
    last bigint;
BEGIN
    rows := 0;
    SELECT * INTO doomed FROM batch.batches b
    WHERE b.id = $1 AND b.deleted_at IS NOT NULL AND b.erased_at IS NULL FOR NO KEY UPDATE SKIP LOCKED;
    IF doomed.archive_bucket IS NOT NULL AND doomed.retention_expired_at IS NULL THEN
        week_state := pgretire.try_admit('batch_archive', doomed.archive_bucket);
    END IF;
    IF doomed.id IS NULL OR week_state = 'retiring' OR batch.results_are_held(doomed.created_at, doomed.archive_bucket)
    THEN
        SELECT 'waiting' INTO outcome FROM batch.batches b
        WHERE b.id = $1 AND b.deleted_at IS NOT NULL AND b.erased_at IS NULL;
        RETURN;
    END IF;

    -- By ranges of lines, so that no chunk wades through the dead rows of those before it.
    last := doomed.erased_lines::bigint + most;
    IF last < doomed.lines AND (doomed.live_lines > 0 OR week_state <> 'retired') THEN
        outcome := 'partly';
        UPDATE batch.batches b SET erased_lines = last WHERE b.id = $1;
    ELSE
        outcome := 'done';
        last := 2147483647;
    END IF;
    WITH live AS (
        DELETE FROM batch.requests r
        WHERE r.batch_id = $1 AND r.line > doomed.erased_lines AND r.line <= last RETURNING 1
    ), archived AS (
        DELETE FROM batch.batch_requests_archive a
        WHERE week_state <> 'retired' AND a.archive_bucket = doomed.archive_bucket
          AND a.batch_id = $1 AND a.line > doomed.erased_lines AND a.line <= last RETURNING 1
    )
    SELECT (SELECT count(*) FROM live) + (SELECT count(*) FROM archived) INTO rows;
END $$;

CREATE FUNCTION batch.empty_file(file_id bigint, most integer, OUT outcome text, OUT rows bigint)
LANGUAGE plpgsql VOLATILE SET plan_cache_mode = force_custom_plan SET enable_seqscan = off AS $$
DECLARE
    doomed batch.files;
    week_state text := 'retiring';
    last bigint;
BEGIN
    rows := 0;
    SELECT * INTO doomed FROM batch.files f
    WHERE f.id = $1 AND f.deleted_at IS NOT NULL AND f.erased_at IS NULL FOR NO KEY UPDATE SKIP LOCKED;
    IF FOUND THEN
        week_state := pgretire.try_admit('batch_templates', doomed.created_at);
    END IF;
    -- No batch on it can become unfinished again: creating and retrying check the tombstone under the row's lock.
    IF week_state = 'retiring' OR batch.is_held('batch_templates', doomed.created_at) OR EXISTS (
        SELECT FROM batch.batches b WHERE b.file_id = $1 AND b.counts_frozen_at IS NULL AND b.deleted_at IS NULL)
    THEN
        SELECT 'waiting' INTO outcome FROM batch.files f
        WHERE f.id = $1 AND f.deleted_at IS NOT NULL AND f.erased_at IS NULL;
        RETURN;
    END IF;

    outcome := 'done';
    IF week_state = 'retired' THEN
        RETURN;
    END IF;
    last := doomed.erased_lines::bigint + most;
    IF last < doomed.lines THEN
        outcome := 'partly';
        UPDATE batch.files f SET erased_lines = last WHERE f.id = $1;
    ELSE
        last := 2147483647;
    END IF;
    DELETE FROM batch.request_templates t
    WHERE t.uploaded_at = doomed.created_at AND t.file_id = $1 AND t.line > doomed.erased_lines AND t.line <= last;
    GET DIAGNOSTICS rows = ROW_COUNT;
END $$;

-- Hands the stored objects of files that this transaction has locked to the outbox. Clearing the
-- key is what makes that happen once, whether erasure or retirement comes first.
CREATE FUNCTION batch.release_objects(file_ids bigint[]) RETURNS void
LANGUAGE plpgsql VOLATILE SET plan_cache_mode = force_custom_plan AS $$
BEGIN
    PERFORM pgretire.enqueue('batch_objects', f.owner, f.object_key, 'batch_templates', f.created_at)
    FROM batch.files f WHERE f.id = ANY (file_ids) AND f.object_key IS NOT NULL;
    UPDATE batch.files f SET object_key = NULL WHERE f.id = ANY (file_ids) AND f.object_key IS NOT NULL;
END $$;

-- Finalizes objects that this transaction has locked and emptied, and returns how many.
CREATE FUNCTION batch.finalize_batches(ids bigint[], at timestamptz) RETURNS bigint
LANGUAGE plpgsql VOLATILE SET plan_cache_mode = force_custom_plan AS $$
DECLARE
    owners text[] := batch.lock_counts(ARRAY(SELECT b.owner FROM batch.batches b WHERE b.id = ANY (ids) ORDER BY b.id));
BEGIN
    WITH erased AS (
        UPDATE batch.batches b SET erased_at = at, live_lines = 0
        WHERE b.id = ANY (ids) AND array_position(owners, b.owner) > 0 AND b.erased_at IS NULL RETURNING b.owner
    )
    SELECT ARRAY(SELECT e.owner FROM erased e) INTO owners;
    PERFORM batch.add_to_counts(o.owner, 0, -count(*)::integer) FROM unnest(owners) o (owner) GROUP BY o.owner;
    RETURN cardinality(owners);
END $$;

CREATE FUNCTION batch.finalize_files(ids bigint[], at timestamptz) RETURNS bigint
LANGUAGE plpgsql VOLATILE SET plan_cache_mode = force_custom_plan AS $$
DECLARE
    owners text[] := batch.lock_counts(ARRAY(SELECT f.owner FROM batch.files f WHERE f.id = ANY (ids) ORDER BY f.id));
BEGIN
    WITH erased AS (
        UPDATE batch.files f SET erased_at = at
        WHERE f.id = ANY (ids) AND array_position(owners, f.owner) > 0 AND f.erased_at IS NULL RETURNING f.id, f.owner
    )
    SELECT ARRAY(SELECT e.id FROM erased e), ARRAY(SELECT e.owner FROM erased e) INTO ids, owners;
    PERFORM batch.add_to_counts(o.owner, -count(*)::integer, 0) FROM unnest(owners) o (owner) GROUP BY o.owner;
    PERFORM batch.release_objects(ids);
    RETURN cardinality(ids);
END $$;

CREATE FUNCTION batch.archive_step(
    batch_id bigint, most integer, finished_by timestamptz, at timestamptz, OUT outcome text, OUT rows bigint
) LANGUAGE plpgsql VOLATILE SET plan_cache_mode = force_custom_plan AS $$
DECLARE
    finished batch.batches;
    week_state text := 'active';
    remaining integer;
BEGIN
    rows := 0;
    SELECT * INTO finished FROM batch.batches b
    WHERE b.id = $1 AND b.counts_frozen_at <= finished_by AND b.deleted_at IS NULL AND b.live_lines > 0
    FOR NO KEY UPDATE SKIP LOCKED;
    IF NOT FOUND THEN
        SELECT 'waiting' INTO outcome FROM batch.batches b
        WHERE b.id = $1 AND b.counts_frozen_at <= finished_by AND b.deleted_at IS NULL AND b.live_lines > 0;
        RETURN;
    END IF;
    IF finished.archive_bucket IS NOT NULL THEN
        week_state := pgretire.try_admit('batch_archive', finished.archive_bucket);
    END IF;
    IF week_state = 'retired' THEN
        PERFORM pgretire.pin_holds();
    END IF;

    IF week_state IN ('active', 'missing') THEN
        remaining := (batch.archive(batch_id, most, at)).live_lines;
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
CREATE FUNCTION batch.recount(
    owners text[], stale timestamptz, at timestamptz, OUT done bigint, OUT corrected bigint, OUT waiting bigint
) LANGUAGE plpgsql VOLATILE AS $$
DECLARE
    drifts batch.owner_counts[];
    locked text[];
BEGIN
    drifts := ARRAY(
        SELECT (o.owner,
                (SELECT count(*) FROM batch.files f WHERE f.owner = o.owner AND f.erased_at IS NULL)
                    - coalesce(c.files, 0),
                (SELECT count(*) FROM batch.batches b WHERE b.owner = o.owner AND b.erased_at IS NULL)
                    - coalesce(c.batches, 0),
                coalesce(c.checked_at, '-infinity'))::batch.owner_counts
        FROM (SELECT DISTINCT unnest(owners)) o (owner) LEFT JOIN batch.owner_counts c USING (owner)
        WHERE coalesce(c.checked_at, '-infinity') < stale);
    locked := batch.lock_counts(ARRAY(SELECT d.owner FROM unnest(drifts) d));
    waiting := cardinality(drifts) - cardinality(locked);
    -- If `checked_at` has moved, a rival has added the same drift already.
    WITH recounted AS (
        UPDATE batch.owner_counts c SET files = c.files + d.files, batches = c.batches + d.batches, checked_at = at
        FROM unnest(drifts) d WHERE c.owner = d.owner AND d.owner = ANY (locked) AND c.checked_at = d.checked_at
        RETURNING d.files <> 0 OR d.batches <> 0 AS drifted
    )
    SELECT count(*), count(*) FILTER (WHERE drifted) INTO done, corrected FROM recounted;
END $$;
