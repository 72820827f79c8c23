-- The valid indexes of the table $1, whose time column is $2, each with its counterpart on the partition $3.
SELECT i.indexrelid AS oid, c.relname::text AS name, i.indisunique AS is_unique, i.indisprimary AS is_primary,
       i.indisreplident AS is_replica_identity, pg_get_constraintdef(k.oid) AS constraint_definition,
       -- From USING on.
       substr(pg_get_indexdef(c.oid), 1 + length(format('CREATE %sINDEX %I ON %s%s.%I ',
              CASE WHEN i.indisunique THEN 'UNIQUE ' END, c.relname, CASE c.relkind WHEN 'I' THEN 'ONLY ' END,
              t.relnamespace::regnamespace, t.relname))) AS definition,
       EXISTS (SELECT 1 FROM pg_attribute WHERE attrelid = t.oid AND attname::text = $2
               AND attnum = ANY ((i.indkey::smallint[])[0:i.indnkeyatts - 1])) AS has_time,
       child.relname::text AS child, coalesce(child.indisclustered, i.indisclustered) AS is_clustered,
       (SELECT spcname::text FROM pg_tablespace WHERE oid = coalesce(child.reltablespace, c.reltablespace)) AS tablespace,
       to_hex(hashtextextended(pg_get_indexdef(c.oid) || $2, 0)) AS digest
FROM pg_index i
JOIN pg_class c ON c.oid = i.indexrelid
JOIN pg_class t ON t.oid = i.indrelid
LEFT JOIN pg_constraint k ON k.conrelid = t.oid AND k.conindid = c.oid AND k.contype IN ('p', 'u')
LEFT JOIN LATERAL (
    SELECT relname, reltablespace, indisclustered
    FROM pg_inherits JOIN pg_index ON indexrelid = inhrelid JOIN pg_class ON oid = inhrelid
    WHERE inhparent = c.oid AND indrelid = $3
) child ON true
WHERE i.indrelid = $1 AND i.indisvalid AND c.relname !~ '^pgretire_(wide|narrow)_'
ORDER BY c.oid
