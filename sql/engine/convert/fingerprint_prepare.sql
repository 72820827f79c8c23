-- Changes whenever a catalog row that a plan for the table $1 was made from does. If $2 is given and differs, it
-- fails. It is prepared, since it runs under the swap's lock.
PREPARE pgretire_fingerprint (oid, text) AS
WITH own AS MATERIALIZED (
    SELECT classid, objid, xmin FROM pg_depend WHERE refclassid = 'pg_class'::regclass AND refobjid = $1
), relations (oid) AS MATERIALIZED (
    SELECT $1
    UNION SELECT objid FROM own WHERE classid = 'pg_class'::regclass
    UNION SELECT (SELECT ev_class FROM pg_rewrite WHERE oid = objid) FROM own WHERE classid = 'pg_rewrite'::regclass
), versions (version) AS (
    SELECT concat(classid, ':', objid, ':', xmin, ':',
                  (SELECT max(d.xmin::text) FROM pg_description d WHERE d.objoid = objid AND d.classoid = classid))
    FROM own
    UNION ALL
    SELECT concat(relations.oid, ':', (SELECT xmin FROM pg_class WHERE oid = relations.oid), ':',
                  (SELECT xmin FROM pg_sequence WHERE seqrelid = relations.oid))
    FROM relations
    UNION ALL SELECT concat('a', attnum, ':', xmin) FROM pg_attribute WHERE attrelid = $1
    UNION ALL SELECT concat('t', oid, ':', xmin) FROM pg_trigger WHERE tgrelid = $1
    UNION ALL SELECT concat('d', objsubid, ':', xmin) FROM pg_description WHERE objoid = $1
    UNION ALL SELECT concat('p', oid, ':', xmin) FROM pg_publication
    UNION ALL SELECT concat('g', oid, ':', xmin) FROM pg_default_acl
    UNION ALL
    SELECT concat('y', objid) FROM pg_depend
    WHERE refclassid = 'pg_type'::regclass AND refobjid = ANY (ARRAY(
        SELECT unnest(ARRAY[oid, typarray]) FROM pg_type WHERE oid = (SELECT reltype FROM pg_class WHERE oid = $1)))
)
SELECT fingerprint, pgretire.require(fingerprint = coalesce($2, fingerprint), 'the table has changed since it was planned')
FROM (SELECT encode(sha256(convert_to(string_agg(version, ',' ORDER BY version COLLATE "C"), 'UTF8')), 'hex') AS fingerprint FROM versions) whole
