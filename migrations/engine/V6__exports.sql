-- Tells this database from others of the same name in a shared store, also after a dump and restore.
CREATE TABLE pgretire.installation (id text PRIMARY KEY);
INSERT INTO pgretire.installation VALUES (left(gen_random_uuid()::text, 8));

-- A row is written before the first file, and deleted after the last has gone. So no file is ever forgotten.
CREATE TABLE pgretire.exports (
    id         bigint GENERATED ALWAYS AS IDENTITY PRIMARY KEY,
    family     text NOT NULL REFERENCES pgretire.families ON UPDATE CASCADE ON DELETE CASCADE,
    bucket_id  integer NOT NULL REFERENCES pgretire.buckets ON DELETE CASCADE,
    -- A copy of the database under another name leaves the original's files alone.
    database   text NOT NULL DEFAULT current_database(),
    store      text NOT NULL,
    key        text NOT NULL,
    -- 'kept' once its table has gone.
    state      text NOT NULL DEFAULT 'writing' CHECK (state IN ('writing', 'verified', 'discarded', 'kept')),
    keep_until timestamptz NOT NULL,
    -- What `contents_of` gave when the rows were read, and what the store showed of the files afterwards.
    contents   text,
    stamp      text,
    rows       bigint,
    bytes      bigint,
    -- Set if some rows belong to a time before or after the bucket's. A hold on that time then keeps the export too.
    rows_from  timestamptz,
    rows_before timestamptz,
    -- Set before the first file of an expired export is deleted.
    deletion_began boolean NOT NULL DEFAULT false
);
CREATE INDEX exports_by_bucket ON pgretire.exports (bucket_id);
CREATE INDEX exports_kept ON pgretire.exports (family, keep_until) WHERE state = 'kept';
CREATE INDEX exports_unsettled ON pgretire.exports (family) WHERE state <> 'kept';

-- The transactions that have deleted from a sealed table since its export began.
CREATE TABLE pgretire.deletions (relation oid, transaction xid8, PRIMARY KEY (relation, transaction));

CREATE FUNCTION pgretire.note_deletion() RETURNS trigger
LANGUAGE plpgsql SECURITY DEFINER SET search_path = pg_catalog, pg_temp AS $$
BEGIN
    INSERT INTO pgretire.deletions VALUES (TG_RELID, pg_current_xact_id()) ON CONFLICT DO NOTHING;
    RETURN NULL;
END $$;

-- Changes whenever what a sealed table holds may have: with its seal, its columns, its files, or a deletion.
-- It reads no row of the table, so the drop can ask under its locks. NULL if there is no telling.
CREATE FUNCTION pgretire.contents_of(sealed oid) RETURNS text
LANGUAGE sql STABLE SET search_path = pg_catalog, pg_temp AS $$
    WITH RECURSIVE tree (oid) AS (
        SELECT sealed UNION ALL SELECT inhrelid FROM pg_inherits JOIN tree ON inhparent = tree.oid
    )
    SELECT encode(sha256(convert_to(current_database()
        || (SELECT ',' || oid FROM pg_constraint WHERE conrelid = sealed AND conname = 'pgretire_bucket_retiring')
        || (SELECT string_agg((attnum, attname, atttypid, atttypmod)::text, '' ORDER BY attnum)
            FROM pg_attribute WHERE attrelid = sealed AND attnum > 0)
        || string_agg((oid, relfilenode, watcher, deletions)::text, '' ORDER BY oid), 'UTF8')), 'hex')
    FROM (
        SELECT tree.oid, (SELECT relfilenode FROM pg_class WHERE oid = tree.oid), t.watcher, t.tgenabled,
               (SELECT count(*) FROM pgretire.deletions WHERE relation = tree.oid) AS deletions
        FROM tree LEFT JOIN LATERAL (
            SELECT (oid, xmin)::text AS watcher, tgenabled FROM pg_trigger WHERE tgrelid = tree.oid AND tgname = 'pgretire_export'
        ) t ON true
    ) tables
    HAVING bool_and(tgenabled = 'A') IS NOT FALSE
$$;

CREATE VIEW pgretire.export_status AS
SELECT e.family, b.table_schema, b.table_name, b.lower_bound, b.upper_bound, e.store || '/' || e.key AS location,
       CASE WHEN e.deletion_began THEN 'deleting' ELSE e.state END AS state, e.rows, e.bytes, e.keep_until
FROM pgretire.exports e JOIN pgretire.buckets b ON b.id = e.bucket_id;

CREATE FUNCTION pgretire.is_held(family text, lower_bound timestamptz, upper_bound timestamptz) RETURNS boolean
LANGUAGE sql STABLE SET search_path = pg_catalog, pg_temp AS $$
    SELECT EXISTS (SELECT 1 FROM pgretire.holds h WHERE (h.family = $1 OR h.family IS NULL) AND h.lower_bound < $3 AND $2 < h.upper_bound)
$$;

-- Whether a verified export no longer matches its table. If someone has dropped that, the export may be all that is left.
CREATE FUNCTION pgretire.is_stale(contents text, relation oid) RETURNS boolean
LANGUAGE sql STABLE SET search_path = pg_catalog, pg_temp AS $$
    SELECT EXISTS (SELECT 1 FROM pg_class WHERE oid = $2) AND $1 IS DISTINCT FROM pgretire.contents_of($2)
$$;
