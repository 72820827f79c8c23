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
    -- An operator has let it pass the brake.
    ADD COLUMN approved boolean NOT NULL DEFAULT false,
    ADD COLUMN trouble_kind text CHECK (trouble_kind IN ('waiting', 'failed', 'put_back'));

UPDATE pgretire.bucket_notes n
SET stage = CASE WHEN rechecked THEN 'grace' ELSE 'detaching' END, staged_oid = b.relation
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
    -- What protects the family's buckets. Engines only add to this; `pgretire shorten` replaces it.
    ADD COLUMN rules jsonb NOT NULL DEFAULT '[]',
    -- Why the brake looks at the next buckets that are due: none has gone yet, or nobody was watching.
    ADD COLUMN brake text DEFAULT 'new' CHECK (brake IN ('new', 'armed'));

UPDATE pgretire.families f
SET brake = CASE WHEN NOT EXISTS (SELECT 1 FROM pgretire.buckets WHERE family = f.name AND state <> 'active') THEN 'new' END,
    settled_for = NULL,
    (parent_schema, parent_name) = (
        SELECT n.nspname, c.relname FROM pg_catalog.pg_class c JOIN pg_catalog.pg_namespace n ON n.oid = c.relnamespace
        WHERE c.oid = f.parent);

ALTER TABLE pgretire.families DROP COLUMN parent;
ALTER TABLE pgretire.families
    ADD COLUMN parent regclass UNIQUE GENERATED ALWAYS AS (pgretire.table_named(parent_schema, parent_name)) STORED;

-- When a family's key is read in another zone or unit, its buckets move in time. A row with these two
-- set keeps that bucket under that hold, and goes when the hold is released.
ALTER TABLE pgretire.holds
    ADD COLUMN part_of bigint REFERENCES pgretire.holds ON DELETE CASCADE,
    ADD COLUMN bucket_id integer,
    ADD UNIQUE (part_of, bucket_id);

-- Lets one message take table locks, check what it relies on, and commit.
CREATE FUNCTION pgretire.require(holds boolean, otherwise text) RETURNS void
LANGUAGE plpgsql VOLATILE AS $$
BEGIN
    IF holds IS NOT TRUE THEN
        RAISE '%', otherwise USING ERRCODE = 'object_not_in_prerequisite_state', CONSTRAINT = 'pgretire_required';
    END IF;
END $$;
