-- The partitions below the tables $1 whose rows are out of sight and may come back: those with a pending detach, and
-- a family's live buckets and DEFAULT partitions if they have left it. New columns are read as JSON, so that
-- this works before `migrate`.
WITH families AS MATERIALIZED (
    SELECT f.name, f.parent::oid, to_jsonb(f) -> 'default_partitions' AS defaults FROM pgretire.families f
    WHERE EXISTS (SELECT 1 FROM pg_partition_ancestors(f.parent) WHERE relid::oid = ANY ($1))
), hidden (relation, family, pending) AS (
    SELECT inhrelid, NULL::text, true FROM pg_inherits
    WHERE inhdetachpending AND EXISTS (SELECT 1 FROM pg_partition_ancestors(inhparent) WHERE relid::oid = ANY ($1))
    UNION ALL
    SELECT known.relation, f.name, false FROM families f, LATERAL (
        SELECT b.relation::oid FROM pgretire.buckets b WHERE b.family = f.name AND b.state <> 'retired'
        UNION
        SELECT c.oid FROM jsonb_array_elements(f.defaults) stored JOIN pg_class c ON c.relname = (stored ->> 1)::name
        WHERE c.relnamespace = (SELECT oid FROM pg_namespace WHERE nspname = stored ->> 0)
    ) known
    WHERE NOT EXISTS (SELECT 1 FROM pg_inherits WHERE inhrelid = known.relation AND inhparent = f.parent OFFSET 0)
      AND NOT EXISTS (SELECT 1 FROM pg_partition_ancestors(known.relation) WHERE relid::oid = f.parent)
)
SELECT c.oid, n.nspname::text AS schema, c.relname::text AS name, h.pending,
       EXISTS (SELECT 1 FROM pg_constraint WHERE conrelid = c.oid AND contype = 'f') AS has_keys,
       -- With no stage, or under another name or parent, it is someone else's.
       EXISTS (SELECT 1 FROM pgretire.buckets b JOIN pgretire.bucket_notes notes ON notes.bucket_id = b.id
               WHERE b.state = 'retiring' AND b.relation::oid = h.relation AND b.family = coalesce(h.family, b.family)
                 AND (h.pending OR NOT c.relispartition AND (b.table_schema, b.table_name) = (n.nspname, c.relname))
                 AND to_jsonb(notes) -> 'stage' IS DISTINCT FROM 'null') AS retiring
FROM hidden h JOIN pg_class c ON c.oid = h.relation JOIN pg_namespace n ON n.oid = c.relnamespace
ORDER BY c.oid
