-- The publications that new partitions of the table $1, or the registry, are a trouble to.
WITH RECURSIVE below (oid) AS (
    SELECT inhrelid FROM pg_inherits WHERE inhparent = $1
    UNION ALL
    SELECT inhrelid FROM below JOIN pg_inherits ON inhparent = below.oid
), above AS MATERIALIZED (
    SELECT c.oid, c.relnamespace FROM pg_partition_ancestors($1::oid) JOIN pg_class c ON c.oid = relid
)
SELECT pubname::text AS name, whole, pubviaroot AS via_root, puballtables AS all_tables
FROM pg_publication p, LATERAL (
    SELECT puballtables
        OR EXISTS (SELECT 1 FROM pg_publication_rel WHERE prpubid = p.oid AND prrelid IN (SELECT oid FROM above))
        -- Publications of a schema have their own catalog, which PostgreSQL 14 lacks.
        OR EXISTS (SELECT 1 FROM pg_depend own JOIN pg_depend other USING (classid, objid)
                   WHERE own.refclassid = 'pg_publication'::regclass AND own.refobjid = p.oid
                     AND other.refclassid = 'pg_namespace'::regclass AND other.refobjid IN (SELECT relnamespace FROM above))
        AS whole
) reach
WHERE whole OR EXISTS (SELECT 1 FROM pg_publication_rel WHERE prpubid = p.oid AND prrelid IN (SELECT oid FROM below))
ORDER BY pubname
