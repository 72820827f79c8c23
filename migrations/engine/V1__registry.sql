-- pgretire's advisory locks use the two-integer form. The first integer says what is locked:
--   1885827585 a bucket, 1885827586 a family, 1885827587 the holds, 1885827588 migration.

CREATE TABLE pgretire.families (
    name          text PRIMARY KEY,
    parent        regclass NOT NULL UNIQUE,
    -- The zone that a date or timestamp key is read in; NULL for other keys.
    key_zone      text,
    -- Raised by the operator's commands, so that engines look again.
    revision      bigint NOT NULL DEFAULT 0,
    -- The settings and partitions for which an engine found nothing to do, and until when.
    settled_for   text,
    settled_until timestamptz,
    covered_until timestamptz,
    -- What the last try at creating ahead waited for or failed on.
    trouble       text,
    ticked_at     timestamptz
);

-- Writers lock these rows, so only what concerns a writer is kept here.
CREATE TABLE pgretire.buckets (
    id            integer GENERATED ALWAYS AS IDENTITY PRIMARY KEY,
    family        text NOT NULL REFERENCES pgretire.families ON UPDATE CASCADE ON DELETE CASCADE,
    lower_bound   timestamptz NOT NULL,
    upper_bound   timestamptz NOT NULL,
    -- The FOR VALUES clause, which a detach erases from the catalog.
    bound_clause  text NOT NULL,
    relation      regclass,
    table_schema  text NOT NULL,
    table_name    text NOT NULL,
    state         text NOT NULL DEFAULT 'active' CHECK (state IN ('active', 'retiring', 'retired')),
    fenced_at     timestamptz,
    retired_at    timestamptz,
    CHECK ((state = 'retired') = (relation IS NULL))
);
CREATE INDEX buckets_live ON pgretire.buckets (family, lower_bound) WHERE state <> 'retired';
CREATE INDEX buckets_retiring ON pgretire.buckets (family) WHERE state = 'retiring';
CREATE INDEX buckets_retired ON pgretire.buckets (family, upper_bound) WHERE state = 'retired';

CREATE TABLE pgretire.bucket_notes (
    bucket_id     integer PRIMARY KEY REFERENCES pgretire.buckets ON DELETE CASCADE,
    keep_until    timestamptz NOT NULL,
    grace_until   timestamptz,
    -- The guard has passed since the detach, so the grace may be waited out.
    rechecked     boolean NOT NULL DEFAULT false,
    -- What the last try waited for or failed on.
    trouble       text,
    trouble_since timestamptz
);

CREATE TABLE pgretire.holds (
    id          bigint GENERATED ALWAYS AS IDENTITY PRIMARY KEY,
    -- NULL holds everything.
    family      text REFERENCES pgretire.families ON UPDATE CASCADE,
    lower_bound timestamptz NOT NULL,
    upper_bound timestamptz NOT NULL,
    note        text NOT NULL,
    placed_at   timestamptz NOT NULL,
    placed_by   text NOT NULL DEFAULT session_user,
    CHECK (lower_bound < upper_bound)
);

CREATE FUNCTION pgretire.try_admit(family text, instant timestamptz) RETURNS text
LANGUAGE plpgsql VOLATILE SECURITY DEFINER SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    bucket_id integer;
    bucket_state text;
BEGIN
    IF pg_is_in_recovery() THEN
        RAISE 'pgretire cannot protect a bucket on a standby'
            USING ERRCODE = 'read_only_sql_transaction', CONSTRAINT = 'pgretire_unprotected',
                  HINT = 'Run this transaction on the primary.';
    END IF;

    SELECT b.id, b.state INTO bucket_id, bucket_state
    FROM pgretire.buckets b
    WHERE b.family = try_admit.family AND b.state <> 'retired'
      AND b.lower_bound <= instant AND b.upper_bound > instant
    ORDER BY b.lower_bound DESC LIMIT 1;

    IF FOUND THEN
        IF bucket_state <> 'active' THEN
            RETURN bucket_state;
        END IF;
        -- An assignment skips the executor, which PERFORM would start.
        bucket_state := pg_advisory_xact_lock_shared(1885827585, bucket_id);
        IF current_setting('transaction_isolation') IN ('read committed', 'read uncommitted') THEN
            -- A new statement, so it sees a fence that committed during the wait.
            SELECT b.state INTO bucket_state FROM pgretire.buckets b WHERE b.id = bucket_id;
        ELSIF current_setting('transaction_read_only')::boolean THEN
            RAISE 'pgretire cannot protect a bucket in a read-only transaction above READ COMMITTED'
                USING ERRCODE = 'read_only_sql_transaction', CONSTRAINT = 'pgretire_unprotected',
                      HINT = 'Use READ COMMITTED, or a transaction that may write.';
        ELSE
            -- The snapshot may predate a fence. Locking the row turns that into error 40001.
            SELECT b.state INTO bucket_state FROM pgretire.buckets b WHERE b.id = bucket_id FOR SHARE;
        END IF;
        RETURN coalesce(bucket_state, 'missing');
    END IF;

    IF family IS NULL OR instant IS NULL THEN
        RAISE 'pgretire admits on a family and an instant, and one of them is NULL'
            USING ERRCODE = 'null_value_not_allowed', CONSTRAINT = 'pgretire_bad_argument';
    END IF;
    PERFORM FROM pgretire.buckets b
    WHERE b.family = try_admit.family AND b.state = 'retired'
      AND b.upper_bound > instant AND b.lower_bound <= instant
    LIMIT 1;
    RETURN CASE WHEN FOUND THEN 'retired' ELSE 'missing' END;
END $$;

-- Runs as its caller, to spare the hot path a second change of role and search_path.
CREATE FUNCTION pgretire.admit(family text, instant timestamptz) RETURNS void
LANGUAGE plpgsql VOLATILE AS $$
DECLARE
    bucket_state text := pgretire.try_admit(family, instant);
BEGIN
    IF bucket_state <> 'active' THEN
        RAISE 'the bucket of family % around % is %', quote_literal(family), instant, bucket_state
            USING ERRCODE = 'check_violation', CONSTRAINT = 'pgretire_bucket_' || bucket_state;
    END IF;
END $$;

-- Admits, and promises that the bucket around the instant stays until the given date.
CREATE FUNCTION pgretire.keep_until(family text, instant timestamptz, until timestamptz) RETURNS void
LANGUAGE plpgsql VOLATILE SECURITY DEFINER SET search_path = pg_catalog, pg_temp AS $$
BEGIN
    IF until IS NULL THEN
        RAISE 'pgretire cannot keep a bucket until NULL'
            USING ERRCODE = 'null_value_not_allowed', CONSTRAINT = 'pgretire_bad_argument';
    END IF;
    PERFORM pgretire.admit(family, instant);
    UPDATE pgretire.bucket_notes n
    SET keep_until = CASE WHEN until < '9000-01-01' THEN until ELSE 'infinity' END
    WHERE n.keep_until < until AND n.bucket_id = (
        SELECT b.id FROM pgretire.buckets b
        WHERE b.family = keep_until.family AND b.state <> 'retired'
          AND b.lower_bound <= instant AND b.upper_bound > instant
        ORDER BY b.lower_bound DESC LIMIT 1);
END $$;

-- The instant at which the family's table files a value that has no zone. Without the overloads that
-- call this, the session's zone would be taken, and with it perhaps the bucket next door.
CREATE FUNCTION pgretire.instant_of(family text, wall_clock timestamp) RETURNS timestamptz
LANGUAGE plpgsql VOLATILE SECURITY DEFINER SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    session_zone text := current_setting('TimeZone');
    instant timestamptz;
BEGIN
    -- Not AT TIME ZONE, which takes a name such as CET for a fixed offset.
    PERFORM set_config('TimeZone', key_zone, true) FROM pgretire.families WHERE name = family AND key_zone IS NOT NULL;
    instant := wall_clock;
    PERFORM set_config('TimeZone', session_zone, true);
    RETURN instant;
END $$;

CREATE FUNCTION pgretire.try_admit(family text, instant timestamp) RETURNS text
LANGUAGE sql VOLATILE RETURN pgretire.try_admit(family, pgretire.instant_of(family, instant));
CREATE FUNCTION pgretire.try_admit(family text, instant date) RETURNS text
LANGUAGE sql VOLATILE RETURN pgretire.try_admit(family, pgretire.instant_of(family, instant));
CREATE FUNCTION pgretire.admit(family text, instant timestamp) RETURNS void
LANGUAGE sql VOLATILE RETURN pgretire.admit(family, pgretire.instant_of(family, instant));
CREATE FUNCTION pgretire.admit(family text, instant date) RETURNS void
LANGUAGE sql VOLATILE RETURN pgretire.admit(family, pgretire.instant_of(family, instant));
CREATE FUNCTION pgretire.keep_until(family text, instant timestamp, until timestamptz) RETURNS void
LANGUAGE sql VOLATILE RETURN pgretire.keep_until(family, pgretire.instant_of(family, instant), until);
CREATE FUNCTION pgretire.keep_until(family text, instant date, until timestamptz) RETURNS void
LANGUAGE sql VOLATILE RETURN pgretire.keep_until(family, pgretire.instant_of(family, instant), until);

-- Whoever deletes calls this first, and then reads pgretire.holds in a new statement.
-- No hold can be placed until that transaction ends.
CREATE FUNCTION pgretire.pin_holds() RETURNS void
LANGUAGE sql VOLATILE AS 'SELECT pg_catalog.pg_advisory_xact_lock_shared(1885827587, 0)';

-- The others run as their caller, and call these.
REVOKE ALL ON FUNCTION pgretire.try_admit(text, timestamptz), pgretire.keep_until(text, timestamptz, timestamptz) FROM PUBLIC;
