-- A family's entries outlive it, so there is no foreign key.
CREATE TABLE pgretire.history_entries (
    id           bigint GENERATED ALWAYS AS IDENTITY PRIMARY KEY,
    at           timestamptz NOT NULL,
    -- NULL for what happened before there was a history.
    role         text DEFAULT session_user,
    -- NULL for a hold on everything.
    family       text,
    event        text NOT NULL,
    table_schema text,
    table_name   text,
    lower_bound  timestamptz,
    upper_bound  timestamptz,
    detail       text
);
CREATE INDEX history_by_family ON pgretire.history_entries (family, id);

INSERT INTO pgretire.history_entries (at, role, family, event, table_schema, table_name, lower_bound, upper_bound, detail)
SELECT retired_at, NULL, family, coalesce(fate, 'retired'), table_schema, table_name, lower_bound, upper_bound, NULL
FROM pgretire.buckets WHERE retired_at IS NOT NULL
UNION ALL
SELECT placed_at, placed_by, family, 'held', NULL, NULL, lower_bound, upper_bound, 'hold ' || id || ': ' || note
FROM pgretire.holds WHERE part_of IS NULL
ORDER BY 1;

ALTER TABLE pgretire.bucket_notes
    -- Where a table was before it moved into the grace schema.
    ADD COLUMN home_schema text,
    ADD COLUMN home_name text;
CREATE INDEX families_by_parent_name ON pgretire.families (parent_name, parent_schema);

CREATE FUNCTION pgretire.name_is_taken(schema text, name text) RETURNS boolean
LANGUAGE sql STABLE SET search_path = pg_catalog, pg_temp AS $$
    SELECT EXISTS (SELECT 1 FROM pg_class WHERE relnamespace = n.oid AND relname = $2::name)
        OR EXISTS (SELECT 1 FROM pg_type WHERE typnamespace = n.oid AND typname = $2::name)
    FROM pg_namespace n WHERE n.nspname = $1::name
$$;

-- Moves a bucket's detached table, which the caller has locked, into a schema, or with NULL back to where it was.
-- Tenants have tables and indexes of the same names, so a name that is taken there gains its OID.
CREATE FUNCTION pgretire.move_table(bucket integer, schema text) RETURNS void
LANGUAGE plpgsql VOLATILE SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    moved record;
    target text;
    member record;
BEGIN
    SELECT b.relation, b.table_schema, b.table_name, n.home_schema, n.home_name, f.parent_schema INTO STRICT moved
    FROM pgretire.buckets b JOIN pgretire.bucket_notes n ON n.bucket_id = b.id JOIN pgretire.families f ON f.name = b.family
    WHERE b.id = bucket;
    target := coalesce(schema, (SELECT nspname FROM pg_namespace WHERE nspname = moved.home_schema), moved.parent_schema);
    IF target <> moved.table_schema THEN
        FOR member IN
            SELECT c.oid, c.relname FROM pg_class c
            WHERE c.oid = ANY (moved.relation::oid || ARRAY(SELECT indexrelid FROM pg_index WHERE indrelid = moved.relation))
              AND pgretire.name_is_taken(target, c.relname)
        LOOP
            EXECUTE format('ALTER TABLE %s RENAME TO %I', member.oid::regclass, ('t' || member.oid || '_' || member.relname)::name);
        END LOOP;
        EXECUTE format('ALTER TABLE %s SET SCHEMA %I', moved.relation, target);
    END IF;
    IF schema IS NULL AND NOT pgretire.name_is_taken(target, moved.home_name) THEN
        EXECUTE format('ALTER TABLE %s RENAME TO %I', moved.relation, moved.home_name);
    END IF;
    UPDATE pgretire.buckets SET table_schema = target, table_name = (SELECT relname FROM pg_class WHERE oid = moved.relation)
    WHERE id = bucket;
    UPDATE pgretire.bucket_notes
    SET home_schema = CASE WHEN schema IS NOT NULL THEN coalesce(home_schema, moved.table_schema) END,
        home_name = CASE WHEN schema IS NOT NULL THEN coalesce(home_name, moved.table_name) END
    WHERE bucket_id = bucket;
END $$;

-- The three views that the manual documents. A role needs no right on the tables behind them.

CREATE VIEW pgretire.history AS
SELECT id, at, role, family, event, table_schema, table_name, lower_bound, upper_bound, detail FROM pgretire.history_entries;

CREATE VIEW pgretire.bucket_status AS
SELECT b.family, b.table_schema, b.table_name, b.lower_bound, b.upper_bound, b.state,
       CASE WHEN b.state <> 'retired' THEN greatest(n.keep_until, n.grace_until) END AS due_at,
       (SELECT h.note FROM pgretire.holds h
        WHERE b.state <> 'retired' AND (h.family = b.family OR h.family IS NULL)
          AND h.lower_bound < b.upper_bound AND b.lower_bound < h.upper_bound
        ORDER BY h.id LIMIT 1) AS hold,
       CASE WHEN b.state <> 'retired' THEN n.trouble END AS trouble,
       b.retired_at, b.fate
FROM pgretire.buckets b LEFT JOIN pgretire.bucket_notes n ON n.bucket_id = b.id;

CREATE VIEW pgretire.family_status AS
SELECT f.name AS family, f.parent_schema AS table_schema, f.parent_name AS table_name, f.rules,
       f.ticked_at AS last_run_at, f.covered_until, live.partitions, live.due_at, coalesce(f.trouble, live.trouble) AS trouble
FROM pgretire.families f, LATERAL (
    SELECT count(*) AS partitions, min(due_at) FILTER (WHERE hold IS NULL) AS due_at, min(trouble) AS trouble
    FROM pgretire.bucket_status WHERE family = f.name AND state <> 'retired'
) live;

-- A row that a sweep's DELETE left in place, the last walk that met it, and since when walks have met it again.
ALTER TABLE pgretire.sweeps ADD COLUMN undeleted_key text, ADD COLUMN undeleted_walk bigint, ADD COLUMN undeleted_since timestamptz;
