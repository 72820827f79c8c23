-- The partitions of $1 that have no valid index for finding the rows whose column $2 is NULL.
SELECT n.nspname::text, c.relname::text
FROM pg_partition_tree(to_regclass($1::text)) p
JOIN pg_class c ON c.oid = p.relid AND c.relkind = 'r'
JOIN pg_namespace n ON n.oid = c.relnamespace
JOIN pg_attribute a ON a.attrelid = c.oid AND a.attname = $2::text
WHERE NOT EXISTS (
    SELECT FROM pg_index i
    JOIN pg_class ic ON ic.oid = i.indexrelid
    JOIN pg_am am ON am.oid = ic.relam AND am.amname = 'btree'
    WHERE i.indrelid = c.oid AND i.indisvalid AND i.indkey[0] = a.attnum
      AND (i.indpred IS NULL OR pg_get_expr(i.indpred, c.oid) = format('(%I IS NULL)', a.attname))
)
ORDER BY 1, 2
