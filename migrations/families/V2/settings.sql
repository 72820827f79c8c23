-- The settings that bind every caller. `pgretire migrate` and `pgretire run` store them.

CREATE TABLE batch.pgretire_settings (
    only_row           boolean PRIMARY KEY DEFAULT true CHECK (only_row),
    max_expiry_seconds bigint NOT NULL,
    -- Whether either family is enabled.
    retiring           boolean NOT NULL,
    erase_after        interval NOT NULL,
    -- Whether the service's own tables keep times without a zone.
    zoneless           boolean NOT NULL,
    -- Whether a caller may say what time it is.
    test_clock         boolean NOT NULL
);
GRANT SELECT ON batch.pgretire_settings TO PUBLIC;

-- All NULL until they are stored.
CREATE FUNCTION batch.read_settings() RETURNS batch.pgretire_settings
LANGUAGE plpgsql STABLE AS $$
DECLARE
    stored batch.pgretire_settings;
BEGIN
    SELECT * INTO stored FROM batch.pgretire_settings;
    RETURN stored;
END $$;

CREATE FUNCTION batch.require_settings() RETURNS batch.pgretire_settings
LANGUAGE plpgsql STABLE AS $$
DECLARE
    stored batch.pgretire_settings := batch.read_settings();
BEGIN
    IF stored IS NULL THEN
        PERFORM batch.refuse('settings_missing');
    END IF;
    RETURN stored;
END $$;

-- Writes nothing if they are as stored, or on a standby. A replica with an older config must not take the window
-- away, so it gets shorter only with `may_shorten`.
CREATE FUNCTION batch.store_settings(
    max_expiry_seconds bigint, retiring boolean, erase_after_seconds float8, test_clock boolean,
    archive text, templates text, may_shorten boolean
) RETURNS void LANGUAGE plpgsql VOLATILE AS $$
DECLARE
    zoneless boolean := EXISTS (
        SELECT FROM pg_catalog.pg_attribute a
        WHERE a.attrelid IN ('batch.files'::regclass, 'batch.batches'::regclass)
          AND a.attname IN ('created_at', 'archive_bucket') AND a.atttypid <> 'timestamptz'::regtype
        UNION ALL
        -- A view may cast its table's column.
        SELECT FROM pg_catalog.pg_rewrite r
        JOIN pg_catalog.pg_depend d ON d.classid = 'pg_catalog.pg_rewrite'::regclass AND d.objid = r.oid
        JOIN pg_catalog.pg_attribute a ON a.attrelid = d.refobjid AND a.attnum = d.refobjsubid
        WHERE r.ev_class IN ('batch.files'::regclass, 'batch.batches'::regclass)
          AND a.atttypid IN ('date'::regtype, 'timestamp'::regtype)
        UNION ALL
        SELECT FROM pg_catalog.pg_partitioned_table p
        JOIN pg_catalog.pg_attribute a ON a.attrelid = p.partrelid AND a.attnum = p.partattrs[0]
        WHERE p.partrelid IN (to_regclass(archive), to_regclass(templates)) AND a.atttypid <> 'timestamptz'::regtype);
    wanted batch.pgretire_settings :=
        ROW(true, max_expiry_seconds, retiring, make_interval(secs => erase_after_seconds), zoneless, test_clock);
BEGIN
    IF NOT may_shorten THEN
        wanted.erase_after := greatest(wanted.erase_after, (batch.read_settings()).erase_after);
    END IF;
    IF NOT pg_is_in_recovery() AND wanted IS DISTINCT FROM batch.read_settings() THEN
        INSERT INTO batch.pgretire_settings SELECT wanted.*
        ON CONFLICT (only_row) DO UPDATE
        SET max_expiry_seconds = wanted.max_expiry_seconds, retiring = wanted.retiring,
            erase_after = wanted.erase_after, zoneless = wanted.zoneless, test_clock = wanted.test_clock;
    END IF;
END $$;

CREATE FUNCTION batch.now() RETURNS timestamptz
LANGUAGE plpgsql STABLE AS $$
DECLARE
    given text := coalesce(current_setting('pgretire.now', true), '');
BEGIN
    IF given <> '' AND (batch.read_settings()).test_clock THEN
        RETURN given;
    END IF;
    RETURN statement_timestamp();
END $$;

-- A date or a timestamp in the service's own tables means UTC. In another zone, the caller's own casts
-- would file a week's first hours under the week before, which goes sooner.
CREATE FUNCTION batch.align_zone() RETURNS void
LANGUAGE plpgsql VOLATILE AS $$
BEGIN
    IF (batch.read_settings()).zoneless IS NOT FALSE THEN
        PERFORM set_config('TimeZone', 'UTC', true);
    END IF;
END $$;
