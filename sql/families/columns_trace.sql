-- The columns of the table or view $1, each with the plain table and the column that it shows, if it does.
-- Only a view's rewrite rule records that. The outermost select list comes last in it.
WITH origins AS (
    SELECT DISTINCT ON (m.part[1])
           m.part[1]::smallint AS attnum, m.part[2]::oid AS source, m.part[3]::smallint AS source_attnum
    FROM pg_rewrite r,
         regexp_matches(r.ev_action::text,
             ':resno (\d+) :resname \S+ :ressortgroupref \d+ :resorigtbl (\d+) :resorigcol (-?\d+)', 'g')
         WITH ORDINALITY AS m (part, position)
    WHERE r.ev_class = to_regclass($1::text) AND r.rulename = '_RETURN'
    ORDER BY m.part[1], m.position DESC
)
SELECT a.attname::text AS name, n.nspname::text AS source_schema, c.relname::text AS source_table,
       s.attname::text AS source_column
FROM pg_attribute a
LEFT JOIN origins o USING (attnum)
LEFT JOIN pg_class c ON c.oid = coalesce(o.source, a.attrelid) AND c.relkind = 'r'
LEFT JOIN pg_namespace n ON n.oid = c.relnamespace
LEFT JOIN pg_attribute s ON s.attrelid = c.oid AND s.attnum = coalesce(o.source_attnum, a.attnum)
WHERE a.attrelid = to_regclass($1::text) AND a.attnum > 0 AND NOT a.attisdropped
