-- The table named $1 and its partition key. This locks nothing, unless the key is an expression.
SELECT c.oid, n.nspname::text AS schema, c.relname::text AS name,
       p.partstrat::text AS strategy, p.partnatts::integer AS key_columns, a.attname::text AS key_column,
       CASE WHEN a.attname IS NULL THEN pg_get_expr(p.partexprs, c.oid) END AS key_expression,
       -- An expression's columns, each filled in with an instant, if they are all dates or timestamps.
       CASE WHEN p.partexprs IS NOT NULL THEN (
           SELECT CASE WHEN every(base IN ('date'::regtype, 'timestamp'::regtype, 'timestamptz'::regtype))
                  THEN string_agg(format('pgretire_edge::%s AS %I', base::regtype, i.attname), ', ') END
           FROM pg_depend d JOIN pg_attribute i ON i.attrelid = c.oid AND i.attnum = d.objsubid,
           LATERAL (SELECT coalesce(nullif(typbasetype, 0), oid) FROM pg_type WHERE oid = i.atttypid) input (base)
           WHERE d.classid = 'pg_class'::regclass AND d.objid = c.oid AND d.refobjid = c.oid AND d.deptype = 'i'
       ) END AS key_inputs,
       format_type(k.oid, -1) AS key_type,
       ARRAY(SELECT relid::oid FROM pg_partition_ancestors(c.oid) WHERE relid <> c.oid) AS above
FROM pg_class c
JOIN pg_namespace n ON n.oid = c.relnamespace
LEFT JOIN pg_partitioned_table p ON p.partrelid = c.oid
LEFT JOIN pg_attribute a ON a.attrelid = c.oid AND a.attnum = p.partattrs[0]
LEFT JOIN pg_type t ON t.oid = coalesce(a.atttypid, (SELECT opcintype FROM pg_opclass WHERE oid = p.partclass[0])),
LATERAL (SELECT CASE t.typtype WHEN 'd' THEN t.typbasetype ELSE t.oid END) k (oid)
WHERE c.oid = to_regclass($1)
