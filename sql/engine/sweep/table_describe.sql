-- One row for each primary key column of table $1, in index order; one of NULLs if it has none.
WITH RECURSIVE columns AS (
    SELECT k.position, k.opclass, a.attname, a.atttypid AS type
    FROM pg_index i
    CROSS JOIN unnest(i.indkey::int2[], i.indclass::oid[]) WITH ORDINALITY AS k (attnum, opclass, position)
    JOIN pg_attribute a ON a.attrelid = i.indrelid AND a.attnum = k.attnum
    WHERE i.indrelid = to_regclass($1) AND i.indisprimary AND k.position <= i.indnkeyatts
    UNION ALL
    -- A domain compares as its base type.
    SELECT c.position, c.opclass, c.attname, t.typbasetype
    FROM columns c JOIN pg_type t ON t.oid = c.type AND t.typtype = 'd'
)
SELECT t.oid, n.nspname::text AS schema, t.relname::text AS name,
       c.attname::text AS column, format_type(c.type, -1) AS type,
       (SELECT opcnamespace::regnamespace::text FROM pg_opclass WHERE oid = c.opclass) AS operator_schema,
       ARRAY(SELECT relid::oid FROM pg_partition_ancestors(t.oid)) AS ancestors,
       to_regclass('pgretire.holds') IS NOT NULL AS migrated
FROM pg_class t
JOIN pg_namespace n ON n.oid = t.relnamespace
LEFT JOIN columns c ON (SELECT typtype <> 'd' FROM pg_type WHERE oid = c.type)
WHERE t.oid = to_regclass($1)
ORDER BY c.position
