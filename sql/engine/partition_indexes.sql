-- The statements that give the indexes of the new table $3 the tablespaces, options and comments of those
-- of the partition $2, and the table its replica identity or else that of the parent $1.
WITH indexes AS (
    SELECT i.*, c.relname, c.reltablespace, c.reloptions,
           (c.relam, i.indisunique, pg_get_expr(i.indpred, i.indrelid),
            ARRAY(SELECT pg_get_indexdef(i.indexrelid, n, false) FROM generate_series(1, i.indnkeyatts) n))::text AS shape
    FROM pg_index i JOIN pg_class c ON c.oid = i.indexrelid
    WHERE i.indrelid IN ($1, $2, $3::text::regclass)
), pairs AS (
    SELECT DISTINCT ON (new.indexrelid) new.indexrelid::regclass AS name, old.indexrelid, old.reltablespace, old.reloptions
    FROM indexes old JOIN indexes new USING (shape)
    WHERE old.indrelid = $2 AND $2 <> $1 AND new.indrelid = $3::text::regclass
), source AS (
    SELECT oid, relreplident FROM pg_class WHERE oid IN ($1, $2) AND relreplident <> 'd' ORDER BY oid = $1 LIMIT 1
)
SELECT format('ALTER INDEX %s SET TABLESPACE %I', name, spcname) AS statement, false AS last
FROM pairs JOIN pg_tablespace t ON t.oid = reltablespace
UNION ALL
SELECT format('ALTER INDEX %s SET (%I = %L)', name, option_name, option_value), false
FROM pairs, pg_options_to_table(reloptions) WHERE (SELECT relkind FROM pg_class WHERE oid = name) = 'i'
UNION ALL
SELECT format('COMMENT ON INDEX %s IS %L', name, description), false
FROM pairs, obj_description(indexrelid, 'pg_class') AS description WHERE description IS NOT NULL
UNION ALL
SELECT format('ALTER TABLE %s REPLICA IDENTITY %s', $3::text, identity), false
FROM source, LATERAL (
    SELECT CASE relreplident WHEN 'f' THEN 'FULL' WHEN 'n' THEN 'NOTHING' ELSE (
        SELECT format('USING INDEX %I', new.relname) FROM indexes old JOIN indexes new USING (shape)
        WHERE old.indrelid = source.oid AND old.indisreplident AND new.indrelid = $3::text::regclass AND new.indimmediate LIMIT 1
    ) END AS identity
) chosen
WHERE identity IS NOT NULL
