-- The statement, if one is needed, that gives the new table $3 the replica identity of the partition
-- $2, or else that of the parent $1. An index is matched by its columns.
WITH source AS (
    SELECT oid, relreplident FROM pg_class WHERE oid IN ($1, $2) AND relreplident <> 'd' ORDER BY oid = $1 LIMIT 1
), unique_indexes AS (
    SELECT i.indrelid, i.indisreplident, c.relname,
           ARRAY(SELECT pg_get_indexdef(i.indexrelid, n, false) FROM generate_series(1, i.indnkeyatts) n) AS columns
    FROM pg_index i JOIN pg_class c ON c.oid = i.indexrelid
    WHERE i.indrelid IN ((SELECT oid FROM source), $3::text::regclass) AND i.indisunique AND i.indimmediate AND i.indpred IS NULL
)
SELECT format('ALTER TABLE %s REPLICA IDENTITY %s', $3::text, identity)
FROM source, LATERAL (
    SELECT CASE relreplident WHEN 'f' THEN 'FULL' WHEN 'n' THEN 'NOTHING' ELSE (
        SELECT format('USING INDEX %I', new.relname) FROM unique_indexes old JOIN unique_indexes new USING (columns)
        WHERE old.indrelid = source.oid AND old.indisreplident AND new.indrelid = $3::text::regclass LIMIT 1
    ) END AS identity
) chosen
WHERE identity IS NOT NULL
