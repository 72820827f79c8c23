-- The partitions below the tables $1 whose rows are out of sight and may come back: those with a
-- pending detach, and the live buckets that pgretire or someone else has detached.
WITH hidden (relation, parent, pending) AS (
    SELECT inhrelid, inhparent, true FROM pg_inherits WHERE inhdetachpending
    UNION ALL
    SELECT b.relation::oid, f.parent::oid, false
    FROM pgretire.buckets b JOIN pgretire.families f ON f.name = b.family
    WHERE b.state <> 'retired' AND f.parent::oid = ANY (ARRAY(
              SELECT r.parent::oid FROM pgretire.families r, pg_partition_ancestors(r.parent) a WHERE a.relid::oid = ANY ($1)))
      AND NOT (SELECT relispartition FROM pg_class WHERE oid = b.relation)
)
SELECT c.oid, n.nspname::text AS schema, c.relname::text AS name, h.pending,
       -- With no stage or under another name, it is someone else's. The stage is read as JSON so that counting works before `migrate`.
       EXISTS (SELECT 1 FROM pgretire.buckets b JOIN pgretire.bucket_notes notes ON notes.bucket_id = b.id
               WHERE b.state = 'retiring' AND b.relation::oid = h.relation
                 AND (h.pending OR (b.table_schema, b.table_name) = (n.nspname, c.relname))
                 AND to_jsonb(notes) -> 'stage' IS DISTINCT FROM 'null') AS retiring
FROM hidden h JOIN pg_class c ON c.oid = h.relation JOIN pg_namespace n ON n.oid = c.relnamespace
WHERE EXISTS (SELECT 1 FROM pg_partition_ancestors(h.parent) WHERE relid::oid = ANY ($1))
ORDER BY c.oid
