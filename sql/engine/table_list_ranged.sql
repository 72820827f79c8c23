-- Every range-partitioned table, outermost first.
SELECT c.oid, n.nspname::text AS schema, c.relname::text AS name, ancestors.oids AS above,
       pg_has_role(c.relowner, 'USAGE') AS owned,
       coalesce(a.attidentity <> '' OR pg_get_expr(d.adbin, 0) LIKE 'nextval(%', false) AS serial,
       EXISTS (SELECT 1 FROM pg_inherits JOIN pg_partitioned_table s ON s.partrelid = inhrelid
               WHERE inhparent = c.oid AND s.partstrat = 'r' OFFSET 0) AS nested,
       (SELECT ARRAY[(SELECT nspname FROM pg_namespace WHERE oid = relnamespace), relname]::text[]
        FROM pg_inherits JOIN pg_class ON oid = inhparent WHERE inhrelid = c.oid) AS parent
FROM pg_partitioned_table p
JOIN pg_class c ON c.oid = p.partrelid AND c.relpersistence <> 't'
JOIN pg_namespace n ON n.oid = c.relnamespace
LEFT JOIN pg_attribute a ON a.attrelid = c.oid AND a.attnum = p.partattrs[0]
-- Only a generated column's expression refers to others, and cannot be printed without its table.
LEFT JOIN pg_attrdef d ON d.adrelid = c.oid AND d.adnum = a.attnum AND a.attgenerated = '',
LATERAL (SELECT ARRAY(SELECT relid::oid FROM pg_partition_ancestors(c.oid) WHERE relid <> c.oid) AS oids) ancestors
WHERE p.partstrat = 'r'
ORDER BY cardinality(ancestors.oids), n.nspname, c.relname
