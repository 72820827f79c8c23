-- The other relations that the swap of the table $1 locks: its views and sequences, and the tables that it references.
SELECT DISTINCT oid::regclass::text FROM pg_class
WHERE relkind IN ('v', 'S', 'r', 'p') AND NOT relispartition AND oid <> $1 AND oid IN (
    SELECT CASE classid WHEN 'pg_class'::regclass THEN objid
                        WHEN 'pg_rewrite'::regclass THEN (SELECT ev_class FROM pg_rewrite WHERE oid = objid)
                        WHEN 'pg_constraint'::regclass THEN (SELECT confrelid FROM pg_constraint WHERE oid = objid) END
    FROM pg_depend WHERE refclassid = 'pg_class'::regclass AND refobjid = $1)
ORDER BY 1
