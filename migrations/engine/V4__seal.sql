-- In the order in which `keep_until` takes them.
LOCK TABLE pgretire.buckets, pgretire.bucket_notes, pgretire.families, pgretire.holds;

ALTER TABLE pgretire.bucket_notes
    -- How far pgretire itself has taken a fenced table out of its parent. A table that has left
    -- while this is NULL was detached by someone else.
    ADD COLUMN stage text CHECK (stage IN ('detaching', 'detached', 'grace')),
    -- The table that reached that stage. After a restore from a dump, a constraint on it has to tell.
    ADD COLUMN staged_oid oid,
    -- The constraints and indexes that it had from its parent. A detach makes them its own.
    ADD COLUMN inherited text[] NOT NULL DEFAULT '{}',
    -- The rules under which the fence was raised.
    ADD COLUMN rules jsonb NOT NULL DEFAULT '[]',
    -- When its table began to wait, detached and unsealed. Until then `grace_until` is only the earliest end.
    ADD COLUMN grace_from timestamptz,
    -- An operator has let it pass the brake.
    ADD COLUMN approved boolean NOT NULL DEFAULT false,
    ADD COLUMN trouble_kind text CHECK (trouble_kind IN ('waiting', 'failed', 'put_back'));

UPDATE pgretire.bucket_notes n
SET stage = CASE WHEN rechecked THEN 'grace' ELSE 'detaching' END, staged_oid = b.relation,
    grace_from = CASE WHEN rechecked THEN b.fenced_at END
FROM pgretire.buckets b
WHERE b.id = n.bucket_id AND b.state = 'retiring'
  AND NOT EXISTS (SELECT 1 FROM pg_catalog.pg_inherits WHERE inhrelid = b.relation AND NOT inhdetachpending);

-- Release 0.1.0 reads this before every step. Without it, a process of that release that is still
-- running fails before it can drop a table that was never sealed.
ALTER TABLE pgretire.bucket_notes DROP COLUMN rechecked;

-- A stored regclass is dumped as a name, and fails to load if the dump leaves that table out. A generated
-- column is not dumped. It is computed when its row is loaded or its names are set, and in between it
-- follows the table through renames. Such a column needs a function that is declared immutable.
CREATE FUNCTION pgretire.table_named(table_schema text, table_name text) RETURNS regclass
LANGUAGE sql IMMUTABLE SET search_path = pg_catalog, pg_temp AS $$
    SELECT oid::regclass FROM pg_class
    WHERE relname = table_name::name AND relnamespace = (SELECT oid FROM pg_namespace WHERE nspname = table_schema::name)
$$;

UPDATE pgretire.buckets b SET table_schema = n.nspname, table_name = c.relname
FROM pg_catalog.pg_class c JOIN pg_catalog.pg_namespace n ON n.oid = c.relnamespace
WHERE c.oid = b.relation AND (b.table_schema, b.table_name) <> (n.nspname, c.relname)
  AND (c.oid, (SELECT parent::oid FROM pgretire.families WHERE name = b.family))
      IN (SELECT inhrelid, inhparent FROM pg_catalog.pg_inherits);

ALTER TABLE pgretire.buckets DROP COLUMN relation;
ALTER TABLE pgretire.buckets
    ADD COLUMN relation regclass GENERATED ALWAYS AS (
        CASE WHEN retired_at IS NULL THEN pgretire.table_named(table_schema, table_name) END) STORED,
    -- What became of a retired bucket's table. Release 0.1.0 did not record that.
    ADD COLUMN fate text CHECK (fate IN ('dropped', 'missing', 'taken_away', 'replaced')),
    -- The `relation` that it had when it was retired. It finds a table that was taken away under any later name.
    ADD COLUMN last_oid oid;

UPDATE pgretire.buckets b SET fate = 'replaced'
FROM pgretire.bucket_notes n WHERE n.bucket_id = b.id AND n.keep_until > b.retired_at;

-- Their rows may live on, so their promises and holds still count.
CREATE INDEX buckets_not_dropped ON pgretire.buckets (family) WHERE fate <> 'dropped';
-- They also follow a table that is moved into another family.
CREATE INDEX buckets_by_table ON pgretire.buckets (coalesce(relation::oid, last_oid)) WHERE fate IS DISTINCT FROM 'dropped';

ALTER TABLE pgretire.families
    ADD COLUMN parent_schema text,
    ADD COLUMN parent_name text,
    -- The schema and name of its DEFAULT partition, and of earlier ones that stand detached. Nothing else tells of those.
    ADD COLUMN default_partitions jsonb NOT NULL DEFAULT '[]',
    -- Likewise its companions: tables and views outside it that its holds cover too.
    ADD COLUMN companions jsonb NOT NULL DEFAULT '[]',
    -- What protects the family's buckets. Engines only add to this; `pgretire shorten` replaces it.
    ADD COLUMN rules jsonb NOT NULL DEFAULT '[]',
    -- Why the brake looks at the next buckets that are due: none has gone yet, or nobody was watching.
    -- With 'jumped', the table's sweeps wait too.
    ADD COLUMN brake text DEFAULT 'new' CHECK (brake IN ('new', 'armed', 'jumped'));

UPDATE pgretire.families f
SET brake = CASE WHEN NOT EXISTS (SELECT 1 FROM pgretire.buckets WHERE family = f.name AND state <> 'active') THEN 'new' END,
    settled_for = NULL,
    (parent_schema, parent_name) = (
        SELECT n.nspname, c.relname FROM pg_catalog.pg_class c JOIN pg_catalog.pg_namespace n ON n.oid = c.relnamespace
        WHERE c.oid = f.parent);

ALTER TABLE pgretire.families DROP COLUMN parent;
ALTER TABLE pgretire.families
    ADD COLUMN parent regclass UNIQUE GENERATED ALWAYS AS (pgretire.table_named(parent_schema, parent_name)) STORED;

-- When a family's key is read in another zone or unit, its buckets move in time, and a table can move into
-- another family. A row with these two set keeps that bucket under that hold, and goes when the hold is released.
ALTER TABLE pgretire.holds
    ADD COLUMN part_of bigint REFERENCES pgretire.holds ON DELETE CASCADE,
    ADD COLUMN bucket_id integer,
    ADD UNIQUE (part_of, bucket_id);

-- What families other than $2 promised and hold of the table $1 and its partitions, before someone moved them
-- into $2 for the times from $3 to $4.
CREATE FUNCTION pgretire.carried_over(oid, text, timestamptz, timestamptz)
RETURNS TABLE (keep_until timestamptz, hold_id bigint, note text) LANGUAGE sql STABLE AS $$
    WITH RECURSIVE tree (oid) AS (
        SELECT $1
        UNION ALL
        -- The first condition spares a leaf a scan of pg_inherits.
        SELECT i.inhrelid FROM tree, LATERAL (
            SELECT inhrelid FROM pg_catalog.pg_inherits
            WHERE (SELECT relkind = 'p' OR relhassubclass FROM pg_catalog.pg_class WHERE oid = tree.oid) AND inhparent = tree.oid OFFSET 0
        ) i
    ), known (family, id, lower_bound, upper_bound) AS (
        SELECT b.family, b.id, b.lower_bound, b.upper_bound FROM tree, LATERAL (
            SELECT * FROM pgretire.buckets WHERE coalesce(relation::oid, last_oid) = tree.oid AND fate IS DISTINCT FROM 'dropped' OFFSET 0
        ) b
        -- After a restore a `last_oid` may be another table's, so the times must overlap too.
        WHERE b.state <> 'retired' OR b.lower_bound < $4 AND $3 < b.upper_bound
        UNION ALL
        -- A DEFAULT partition may have rows of any time.
        SELECT f.name, NULL, '-infinity', 'infinity' FROM pgretire.holds h,
            LATERAL (SELECT * FROM pgretire.families WHERE name = h.family OFFSET 0) f, jsonb_array_elements(f.default_partitions) stored
        WHERE pgretire.table_named(stored ->> 0, stored ->> 1)::oid IN (TABLE tree)
    )
    SELECT (SELECT n.keep_until FROM pgretire.bucket_notes n WHERE n.bucket_id = k.id), coalesce(h.part_of, h.id), h.note
    FROM known k LEFT JOIN pgretire.holds h ON h.family = k.family AND h.lower_bound < k.upper_bound AND k.lower_bound < h.upper_bound
    -- A family inside the table is an obstacle, and is reported as one.
    WHERE k.family <> $2 AND NOT EXISTS (SELECT 1 FROM tree WHERE oid = (SELECT parent FROM pgretire.families WHERE name = k.family))
      -- Asked first, so that the only family does none of this.
      AND EXISTS (SELECT 1 FROM pgretire.families WHERE name <> $2)
$$;

-- Lets one message take table locks, check what it relies on, and commit.
CREATE FUNCTION pgretire.require(holds boolean, otherwise text) RETURNS void
LANGUAGE plpgsql VOLATILE AS $$
BEGIN
    IF holds IS NOT TRUE THEN
        RAISE '%', otherwise USING ERRCODE = 'object_not_in_prerequisite_state', CONSTRAINT = 'pgretire_required';
    END IF;
END $$;

-- Loading a dump fills this last of all, after every row and foreign key. Until then, guards would see too little.
CREATE MATERIALIZED VIEW pgretire.dump_loaded AS SELECT true AS loaded;
