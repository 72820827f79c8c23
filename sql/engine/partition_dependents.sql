-- What could stop or slow the drop of each of the partitions $2 of the table $1. This locks nothing.
SELECT found.* FROM unnest($2::oid[]) WITH ORDINALITY AS wanted (oid, position), LATERAL (
WITH RECURSIVE tree AS (
    SELECT wanted.oid, false AS pending
    UNION ALL
    -- Where one table has most partitions, the planner reads all of pg_inherits for any parent. A leaf is spared that.
    SELECT i.* FROM tree, LATERAL (
        SELECT inhrelid, inhdetachpending FROM pg_inherits
        WHERE (SELECT relkind = 'p' OR relhassubclass FROM pg_class WHERE oid = tree.oid) AND inhparent = tree.oid OFFSET 0
    ) i
), members AS MATERIALIZED (
    -- The sequences that these tables own are dropped with them.
    SELECT c.* FROM (
        SELECT oid FROM tree
        UNION ALL
        SELECT objid FROM tree, LATERAL (
            SELECT objid FROM pg_depend
            WHERE refclassid = 'pg_class'::regclass AND refobjid = tree.oid AND classid = 'pg_class'::regclass
              AND (SELECT relkind FROM pg_class WHERE oid = objid) = 'S' OFFSET 0
        ) owned
    ) tree, LATERAL (
        SELECT oid, reltype, relkind, (SELECT typarray FROM pg_type WHERE oid = reltype) AS array_type
        FROM pg_class WHERE oid = tree.oid OFFSET 0
    ) c
)
SELECT
    (SELECT pg_describe_object(d.classid, d.objid, 0)
     FROM members m,
     LATERAL (VALUES ('pg_class'::regclass::oid, m.oid), ('pg_type'::regclass, m.reltype), ('pg_type'::regclass, m.array_type)) AS o (class, oid),
     LATERAL (SELECT * FROM pg_depend WHERE refclassid = o.class AND refobjid = o.oid AND deptype = 'n' OFFSET 0) d
     -- A table's own constraints, policies and triggers go with it, and the detach removes the
     -- partition's share of a key that references the parent.
     WHERE NOT (d.classid = 'pg_class'::regclass AND d.objid IN (SELECT oid FROM members))
       AND NOT EXISTS (
           SELECT 1 FROM pg_depend own
           WHERE own.classid = d.classid AND own.objid = d.objid AND own.deptype IN ('a', 'i')
             AND own.refclassid = 'pg_class'::regclass AND own.refobjid IN (SELECT oid FROM members) OFFSET 0)
       AND NOT (d.classid = 'pg_constraint'::regclass
                AND EXISTS (SELECT 1 FROM pg_constraint WHERE oid = d.objid AND conparentid <> 0 OFFSET 0))
     LIMIT 1) AS dependent,
    (SELECT oid::regclass::text FROM pg_class WHERE oid IN ($1, wanted.oid) AND NOT pg_has_role(relowner, 'USAGE') LIMIT 1) AS unowned,
    (SELECT oid::regclass::text FROM tree WHERE pending LIMIT 1) AS pending,
    EXISTS (SELECT 1 FROM members WHERE relkind = 'f') AS foreign,
    ARRAY(SELECT oid FROM members WHERE relkind = 'p') AS partitioned,
    ARRAY(SELECT confrelid FROM pg_constraint WHERE conrelid = wanted.oid AND contype = 'f') AS referenced
) found
ORDER BY wanted.position
