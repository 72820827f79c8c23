-- Advisory lock class 1885827589 is one kind of sweep, for one turn.

CREATE TABLE pgretire.sweeps (
    name        text PRIMARY KEY,
    id          integer GENERATED ALWAYS AS IDENTITY UNIQUE,
    -- What the cursor and the failed keys mean. They are forgotten when it changes.
    key_format  text NOT NULL DEFAULT '',
    -- How many walks have begun.
    walks       bigint NOT NULL DEFAULT 0,
    -- The last key of the walk under way; NULL between walks.
    after_key   text,
    -- The latest walk left an item partly done, so the next one starts without a pause.
    more        boolean NOT NULL DEFAULT false,
    started_at  timestamptz,
    turned_at   timestamptz,
    -- Why the kind as a whole last failed.
    trouble     text
);

CREATE TABLE pgretire.sweep_failures (
    id       bigint GENERATED ALWAYS AS IDENTITY PRIMARY KEY,
    sweep    text NOT NULL REFERENCES pgretire.sweeps ON DELETE CASCADE,
    key      text NOT NULL,
    attempts integer NOT NULL,
    retry_at timestamptz NOT NULL,
    cause    text NOT NULL
);
-- A key may be too long for a B-tree.
CREATE INDEX sweep_failures_key ON pgretire.sweep_failures USING hash (key);
CREATE INDEX sweep_failures_due ON pgretire.sweep_failures (sweep, retry_at);

-- Delivered items are deleted, so the table stays as small as vacuum keeps it. Truncating its
-- end would take a lock on which enqueuers wait.
CREATE TABLE pgretire.outbox (
    id       bigint GENERATED ALWAYS AS IDENTITY,
    due_at   timestamptz NOT NULL DEFAULT '-infinity',
    attempts integer NOT NULL DEFAULT 0,
    queue    text COLLATE "C" NOT NULL,
    key      text COLLATE "C" NOT NULL,
    item     text NOT NULL,
    -- The data that the item belongs to, for legal holds.
    family   text,
    instant  timestamptz,
    cause    text,
    PRIMARY KEY (queue, key, due_at, id)
) WITH (
    autovacuum_vacuum_scale_factor = 0.02, autovacuum_vacuum_threshold = 1000,
    autovacuum_vacuum_cost_delay = 0, vacuum_truncate = false
);

CREATE TABLE pgretire.outbox_parked (
    id        bigint NOT NULL,
    parked_at timestamptz NOT NULL,
    queue     text COLLATE "C" NOT NULL,
    key       text COLLATE "C" NOT NULL,
    item      text NOT NULL,
    family    text,
    instant   timestamptz,
    cause     text NOT NULL,
    PRIMARY KEY (queue, key, id)
);

-- The pause after so many failed attempts: one second, doubling.
CREATE FUNCTION pgretire.backoff(attempts integer, most_seconds float8) RETURNS interval
LANGUAGE sql IMMUTABLE
RETURN make_interval(secs => least(2 ^ least(attempts - 1, 30), most_seconds));

-- Whether a legal hold covers an outbox item. A family that the registry does not know may be
-- a misspelt or renamed one, so every hold counts for it.
CREATE FUNCTION pgretire.item_is_held(family text, instant timestamptz) RETURNS boolean
LANGUAGE sql STABLE STRICT
RETURN EXISTS (
    SELECT 1 FROM pgretire.holds h
    WHERE (h.family = item_is_held.family
           OR NOT EXISTS (SELECT 1 FROM pgretire.families f WHERE f.name = item_is_held.family))
      AND (NOT isfinite(instant) OR (h.lower_bound <= instant AND instant < h.upper_bound)));

CREATE FUNCTION pgretire.enqueue(
    queue text, key text, item text, family text DEFAULT NULL, instant timestamptz DEFAULT NULL
) RETURNS void
LANGUAGE plpgsql VOLATILE SECURITY DEFINER SET search_path = pg_catalog, pg_temp AS $$
BEGIN
    -- Checked here, because the error of a table constraint would quote the row.
    IF queue IS NULL OR key IS NULL OR item IS NULL OR (family IS NULL AND instant IS NOT NULL) THEN
        RAISE 'pgretire.enqueue needs a queue, a key and an item, and a family with any instant; one is NULL'
            USING ERRCODE = 'null_value_not_allowed', CONSTRAINT = 'pgretire_bad_argument';
    END IF;
    IF octet_length(queue) NOT BETWEEN 1 AND 200 OR octet_length(key) > 1024 OR octet_length(item) > 65536 THEN
        RAISE 'pgretire.enqueue takes a queue of 1 to 200 bytes, a key of at most 1024 and an item of at most 65536; got %, % and %',
            octet_length(queue), octet_length(key), octet_length(item)
            USING ERRCODE = 'program_limit_exceeded', CONSTRAINT = 'pgretire_bad_argument';
    END IF;
    INSERT INTO pgretire.outbox (queue, key, item, family, instant)
    VALUES (queue, key, item, family, CASE WHEN family IS NOT NULL THEN coalesce(instant, 'infinity') END);
END $$;

REVOKE ALL ON FUNCTION pgretire.enqueue FROM PUBLIC;
