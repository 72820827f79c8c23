-- What the race tests add to a database: a record of every change of state, a place to pause before
-- a commit, and a consistent look at everything.
CREATE SCHEMA harness;

-- `columns` shows a row of the family as an object, a line and a value.
CREATE TABLE harness.families (name text PRIMARY KEY, parent regclass NOT NULL, columns text NOT NULL);

CREATE TABLE harness.moves (
    id          bigint GENERATED ALWAYS AS IDENTITY,
    family      text NOT NULL,
    lower_bound timestamptz NOT NULL,
    state       text NOT NULL,
    actor       text NOT NULL DEFAULT current_setting('application_name'),
    xid         bigint NOT NULL DEFAULT txid_current()
);

CREATE FUNCTION harness.record_move() RETURNS trigger LANGUAGE plpgsql AS $$
BEGIN
    INSERT INTO harness.moves (family, lower_bound, state) VALUES (NEW.family, NEW.lower_bound, NEW.state);
    RETURN NULL;
END $$;

CREATE TRIGGER record_move AFTER UPDATE ON pgretire.buckets
FOR EACH ROW WHEN (OLD.state <> NEW.state) EXECUTE FUNCTION harness.record_move();

-- Waits while the test holds the lock that is named after this session's actor.
CREATE FUNCTION harness.pause() RETURNS trigger LANGUAGE plpgsql SET lock_timeout = 0 AS $$
BEGIN
    PERFORM pg_advisory_xact_lock_shared(hashtext(current_setting('application_name')));
    RETURN NULL;
END $$;

CREATE CONSTRAINT TRIGGER pause AFTER UPDATE OF state ON pgretire.buckets INITIALLY DEFERRED
FOR EACH ROW EXECUTE FUNCTION harness.pause();

CREATE FUNCTION harness.week(instant timestamptz) RETURNS bigint LANGUAGE sql IMMUTABLE
RETURN floor(extract(epoch FROM instant - '2030-01-07 00:00+00') / 604800);

-- Found by name and not through the registry, whether attached or not. A DEFAULT partition has no week.
-- The name is the snapshot's: a regclass prints as a number once its table has been dropped.
CREATE VIEW harness.tables AS
SELECT f.name AS family, f.columns, c.oid, format('%s.%I', parent.relnamespace::regnamespace, c.relname) AS name,
       harness.week(to_timestamp(substring(c.relname FROM '_p(\d{8})'), 'YYYYMMDD')) AS week,
       coalesce((SELECT CASE WHEN inhdetachpending THEN 'pending' ELSE 'attached' END
                 FROM pg_inherits WHERE inhrelid = c.oid), 'detached') AS placement,
       EXISTS (SELECT FROM pg_constraint WHERE conrelid = c.oid AND conname = 'pgretire_bucket_retiring') AS sealed
FROM harness.families f
JOIN pg_class parent ON parent.oid = f.parent,
LATERAL (
    SELECT oid, relname FROM pg_class
    WHERE relname > parent.relname AND relname < (parent.relname || '~')::name
      AND relnamespace = parent.relnamespace AND relkind = 'r' OFFSET 0
) c;

-- NULL if the table is locked: to queue for it would make an engine step aside.
CREATE FUNCTION harness.rows_of(name text, columns text) RETURNS json LANGUAGE plpgsql AS $$
DECLARE
    found_rows json;
BEGIN
    EXECUTE format('LOCK TABLE %s IN ACCESS SHARE MODE NOWAIT', name);
    EXECUTE format('SELECT json_agg(json_build_array(%s)) FROM %s', columns, name) INTO found_rows;
    RETURN coalesce(found_rows, '[]');
EXCEPTION WHEN lock_not_available OR undefined_table THEN
    RETURN NULL;
END $$;

-- Call it under REPEATABLE READ.
CREATE FUNCTION harness.snapshot() RETURNS text LANGUAGE plpgsql SET enable_seqscan = off AS $$
BEGIN
    RETURN json_build_object(
        'buckets', ARRAY(
            SELECT json_build_object(
                'week', json_build_array(family, harness.week(lower_bound)), 'state', state, 'oid', relation::bigint)
            FROM pgretire.buckets),
        'tables', ARRAY(
            SELECT json_build_object(
                'family', family, 'week', week, 'oid', oid::bigint, 'placement', placement,
                'sealed', sealed, 'rows', harness.rows_of(name, columns))
            FROM harness.tables),
        'moves', ARRAY(
            SELECT json_build_object(
                'id', id, 'week', json_build_array(family, harness.week(lower_bound)), 'to', state, 'actor', actor,
                'xid', xid)
            FROM harness.moves ORDER BY id),
        'holds', (SELECT coalesce(json_object_agg(note, id), '{}') FROM pgretire.holds),
        'service', harness.service());
END $$;

-- Much cheaper than a new database, and it leaves the connections warm.
CREATE PROCEDURE harness.reset() LANGUAGE plpgsql AS $$
DECLARE
    doomed text;
BEGIN
    FOR doomed IN SELECT name FROM harness.tables WHERE week IS NOT NULL LOOP
        EXECUTE format('DROP TABLE %s', doomed);
    END LOOP;
    CALL harness.reset_service();
    DELETE FROM harness.moves;
    DELETE FROM pgretire.holds;
    DELETE FROM pgretire.families;
    DELETE FROM pgretire.sweeps;
    DELETE FROM pgretire.outbox;
END $$;
