-- The registrations that contradict "the family $1 is the table $2", or whose table contains that one.
SELECT name, parent::text, parent <> $2::oid AS around
FROM pg_partition_ancestors($2::oid), LATERAL (SELECT * FROM pgretire.families WHERE parent = relid OFFSET 0) f
WHERE name <> $1
UNION ALL
-- A bucket that someone has detached is still its family's.
SELECT f.name, f.parent::text, true FROM pg_partition_ancestors($2::oid), LATERAL (
    SELECT * FROM pgretire.buckets WHERE coalesce(relation::oid, last_oid) = relid::oid AND fate IS DISTINCT FROM 'dropped' OFFSET 0
) b JOIN pgretire.families f ON f.name = b.family
WHERE b.state = 'active' AND f.name <> $1 AND NOT (SELECT relispartition FROM pg_class WHERE oid = relid)
UNION ALL
SELECT name, parent::text, false FROM pgretire.families f
WHERE name = $1 AND parent <> $2::oid AND EXISTS (SELECT 1 FROM pg_class WHERE oid = f.parent AND relkind = 'p')
