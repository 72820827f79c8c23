-- The partitions below the tables $1 whose rows are out of sight and may come back: those with a
-- pending detach, and the buckets that pgretire has detached and not dropped.
WITH hidden (relation, parent, pending) AS (
    SELECT inhrelid, inhparent, true FROM pg_inherits WHERE inhdetachpending
    UNION ALL
    SELECT b.relation::oid, f.parent::oid, false
    FROM pgretire.buckets b JOIN pgretire.families f ON f.name = b.family
    WHERE b.state = 'retiring' AND NOT (SELECT relispartition FROM pg_class WHERE oid = b.relation)
)
SELECT c.oid, n.nspname::text AS schema, c.relname::text AS name, h.pending,
       NOT h.pending OR EXISTS (
           SELECT 1 FROM pgretire.buckets WHERE state = 'retiring' AND relation::oid = h.relation) AS retiring
FROM hidden h JOIN pg_class c ON c.oid = h.relation JOIN pg_namespace n ON n.oid = c.relnamespace
WHERE EXISTS (SELECT 1 FROM pg_partition_ancestors(h.parent) WHERE relid::oid = ANY ($1))
ORDER BY c.oid
