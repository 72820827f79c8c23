-- Sharing requests among workers. The statistics never know a new batch, so these functions leave the planner
-- no choice but index probes. A plan that has to break that rule looks costly, and would be compiled.

CREATE FUNCTION batch.lease_end(seconds float8) RETURNS timestamptz
LANGUAGE plpgsql STABLE AS $$
BEGIN
    IF (seconds BETWEEN 0 AND 604800) IS NOT TRUE THEN
        PERFORM batch.refuse('lease_out_of_range');
    END IF;
    RETURN batch.now() + make_interval(secs => seconds);
END $$;

-- The text of each line in turn, or NULL where there is none. Apart from `claim`, for its custom plan.
CREATE FUNCTION batch.bodies_of(file_id bigint, uploaded_at timestamptz, lines integer[]) RETURNS SETOF text
LANGUAGE plpgsql STABLE SET plan_cache_mode = force_custom_plan AS $$
#variable_conflict use_variable
BEGIN
    RETURN QUERY
    SELECT (SELECT t.body FROM batch.request_templates t
            WHERE t.uploaded_at = uploaded_at AND t.file_id = file_id AND t.line = wanted.line)
    FROM unnest(lines) wanted (line);
END $$;

-- Leases up to `most` pending requests. It starts with the owner after the one who was served last, and takes
-- each owner's batches oldest first. It waits for no row.
CREATE FUNCTION batch.claim(most integer, lease_seconds float8)
RETURNS TABLE (batch_id bigint, lease bigint, expires_at timestamptz, line integer, body text, attempt integer)
LANGUAGE plpgsql VOLATILE
SET plan_cache_mode = force_generic_plan SET enable_seqscan = off SET enable_sort = off SET jit = off AS $$
#variable_conflict use_variable
DECLARE
    now timestamptz := batch.now();
    served bigint := (SELECT t.last_value FROM batch.claim_turn t);
    running record;
    uploaded_at timestamptz;
    lines integer[];
    attempts integer[];
BEGIN
    most := batch.page_end(0, most, most);
    expires_at := batch.lease_end(lease_seconds);
    FOR running IN
        (SELECT b.id, b.file_id, hashtextextended(b.owner, 0) AS turn FROM batch.batches b
         WHERE b.counts_frozen_at IS NULL AND b.deleted_at IS NULL AND hashtextextended(b.owner, 0) > served ORDER BY 3, 1)
        UNION ALL
        (SELECT b.id, b.file_id, hashtextextended(b.owner, 0) FROM batch.batches b
         WHERE b.counts_frozen_at IS NULL AND b.deleted_at IS NULL AND hashtextextended(b.owner, 0) <= served ORDER BY 3, 1)
    LOOP
        SELECT f.created_at INTO uploaded_at FROM batch.files f WHERE f.id = running.file_id AND f.deleted_at IS NULL;
        CONTINUE WHEN NOT FOUND;
        lease := coalesce(lease, nextval('batch.lease_ids'));
        WITH leased AS (
            UPDATE batch.requests r SET lease_id = lease, lease_expires_at = expires_at, lease_count = r.lease_count + 1
            WHERE r.ctid = ANY (ARRAY(
                SELECT p.ctid FROM batch.requests p
                WHERE p.batch_id = running.id AND p.succeeded IS NULL AND p.lease_expires_at <= now
                ORDER BY p.lease_expires_at, p.line LIMIT most FOR NO KEY UPDATE SKIP LOCKED))
            RETURNING r.line, r.lease_count
        )
        SELECT array_agg(l.line), array_agg(l.lease_count) INTO lines, attempts FROM leased l;
        CONTINUE WHEN lines IS NULL;
        served := setval('batch.claim_turn', running.turn);
        RETURN QUERY SELECT running.id, lease, expires_at, l.line, l.body, l.attempt
        FROM ROWS FROM (unnest(lines), batch.bodies_of(running.file_id, uploaded_at, lines), unnest(attempts))
            l (line, body, attempt)
        WHERE l.body IS NOT NULL;
        -- The file was erased a moment ago, or someone has detached its week. No worker got these lines.
        IF NOT FOUND THEN
            UPDATE batch.requests r SET lease_id = NULL, lease_expires_at = DEFAULT, lease_count = r.lease_count - 1
            WHERE r.batch_id = running.id AND r.line = ANY (lines);
            CONTINUE;
        END IF;
        most := most - cardinality(lines);
        EXIT WHEN most = 0;
    END LOOP;
END $$;

-- Keeps the requests at their ctids, by which the next statement finds them.
CREATE FUNCTION batch.lock_requests(batch_id bigint, lines integer[]) RETURNS void
LANGUAGE plpgsql VOLATILE AS $$
#variable_conflict use_variable
BEGIN
    PERFORM (SELECT 1 FROM batch.requests p WHERE p.batch_id = batch_id AND p.line = given.line FOR NO KEY UPDATE)
    FROM unnest(lines) given (line);
END $$;

-- Lets a lease on these lines last `lease_seconds` from now. Returns those that it still holds.
CREATE FUNCTION batch.extend(batch_id bigint, lease bigint, lines integer[], lease_seconds float8) RETURNS integer[]
LANGUAGE plpgsql VOLATILE SET enable_seqscan = off SET enable_hashjoin = off SET enable_mergejoin = off SET jit = off AS $$
#variable_conflict use_variable
DECLARE
    expires_at timestamptz := batch.lease_end(lease_seconds);
BEGIN
    PERFORM batch.lock_unfinished(batch_id);
    PERFORM batch.lock_requests(batch_id, lines);
    WITH extended AS (
        UPDATE batch.requests r SET lease_expires_at = expires_at FROM unnest(lines) given (line)
        WHERE r.ctid = (SELECT p.ctid FROM batch.requests p WHERE p.batch_id = batch_id AND p.line = given.line)
          AND r.lease_id = lease
        RETURNING r.line
    )
    SELECT array_agg(e.line ORDER BY e.line) INTO lines FROM extended e;
    IF lines IS NULL THEN
        PERFORM batch.refuse('lease_lost');
    END IF;
    RETURN lines;
END $$;

-- Stores all of the answers or none. The three arrays run side by side. Without a lease, any pending request
-- may be answered.
CREATE FUNCTION batch.store_answers(batch_id bigint, lease bigint, lines integer[], successes boolean[], results text[])
RETURNS batch.batches LANGUAGE plpgsql VOLATILE
SET plan_cache_mode = force_generic_plan SET enable_seqscan = off SET enable_hashjoin = off SET enable_mergejoin = off
SET jit = off AS $$
#variable_conflict use_variable
DECLARE
    given_count integer := greatest(cardinality(lines), cardinality(successes), cardinality(results), 0);
    changed batch.batches;
    stored integer := 0;
    stored_now integer;
    succeeded integer;
BEGIN
    IF array_ndims(successes) > 1 THEN
        PERFORM batch.refuse('request_not_pending');
    END IF;
    succeeded := coalesce(cardinality(array_positions(successes, true)), 0);
    -- This locks the batch too. If an answer is refused, so are these counts.
    UPDATE batch.batches b SET succeeded = b.succeeded + succeeded, failed = b.failed + given_count - succeeded
    WHERE b.id = batch_id AND b.deleted_at IS NULL AND b.counts_frozen_at IS NULL RETURNING b.* INTO changed;
    IF NOT FOUND THEN
        PERFORM batch.lock_unfinished(batch_id);
        -- It did not refuse, so the batch was retried or undeleted just now.
        RETURN batch.store_answers(batch_id, lease, lines, successes, results);
    END IF;
    -- A row that someone updates meanwhile is missed. That is rare, so only a second try locks the rows first.
    FOR try IN 1..2 LOOP
        UPDATE batch.requests r SET succeeded = given.succeeded, result = given.result, lease_id = NULL
        FROM (SELECT unnest(lines), unnest(successes), unnest(results)) given (line, succeeded, result)
        WHERE r.ctid = (SELECT p.ctid FROM batch.requests p WHERE p.batch_id = batch_id AND p.line = given.line)
          AND CASE WHEN lease IS NULL THEN r.succeeded IS NULL ELSE r.lease_id = lease END
          AND given.succeeded IS NOT NULL AND given.result IS NOT NULL;
        GET DIAGNOSTICS stored_now = ROW_COUNT;
        stored := stored + stored_now;
        EXIT WHEN stored = given_count OR try = 2;
        PERFORM batch.lock_requests(batch_id, lines);
    END LOOP;
    IF stored < given_count THEN
        PERFORM batch.refuse(
            CASE WHEN lease IS NOT NULL AND count(DISTINCT given.line) = given_count THEN 'lease_lost'
                 ELSE 'request_not_pending' END)
        FROM unnest(lines, successes, results) given (line, succeeded, result)
        WHERE given.succeeded IS NOT NULL AND given.result IS NOT NULL;
    END IF;
    RETURN changed;
END $$;

-- The last answer finishes the batch. Answers to one batch take turns, so exactly one is the last.
CREATE FUNCTION batch.answer(batch_id bigint, lease bigint, lines integer[], successes boolean[], results text[])
RETURNS batch.batches LANGUAGE plpgsql VOLATILE AS $$
DECLARE
    changed batch.batches := batch.store_answers(batch_id, coalesce(lease, 0), lines, successes, results);
BEGIN
    IF batch.has_pending(changed) THEN
        RETURN changed;
    END IF;
    RETURN batch.finish(batch_id);
END $$;

CREATE OR REPLACE FUNCTION batch.record(batch_id bigint, lines integer[], successes boolean[], results text[])
RETURNS batch.batches LANGUAGE plpgsql VOLATILE AS $$
BEGIN
    RETURN batch.store_answers(batch_id, NULL, lines, successes, results);
END $$;
