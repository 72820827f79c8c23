-- The size of each of the tables $1, with its indexes and sub-partitions. Measuring takes a lock for
-- a moment, so a table that is exclusively locked is left out.
WITH RECURSIVE tree AS (
    SELECT root, root AS oid FROM unnest($1::oid[]) AS root
    UNION ALL
    SELECT tree.root, i.inhrelid FROM tree JOIN pg_inherits i ON i.inhparent = tree.oid
)
SELECT root, sum(pg_total_relation_size(oid))::bigint FROM tree
WHERE root NOT IN (SELECT relation FROM pg_locks WHERE mode = 'AccessExclusiveLock' AND relation IS NOT NULL)
GROUP BY root
