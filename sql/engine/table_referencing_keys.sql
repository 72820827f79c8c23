-- The foreign keys that reference the table $1 or one above it, each with the join from its rows (r)
-- to the rows that they reference (p). A partition whose detach is pending counts as a table of its
-- own: its parent hides its rows, even from the server's check of the key.
SELECT k.conname::text AS key, k.conrelid AS oid, n.nspname::text AS schema, c.relname::text AS name,
       (SELECT string_agg(format('p.%I OPERATOR(%s.%s) r.%I', theirs.attname, o.oprnamespace::regnamespace, o.oprname, own.attname), ' AND ')
        FROM unnest(k.conkey, k.confkey, k.conpfeqop) AS pair (own, theirs, operator)
        JOIN pg_operator o ON o.oid = pair.operator
        JOIN pg_attribute own ON own.attrelid = k.conrelid AND own.attnum = pair.own
        JOIN pg_attribute theirs ON theirs.attrelid = k.confrelid AND theirs.attnum = pair.theirs) AS joined_on
FROM pg_constraint k JOIN pg_class c ON c.oid = k.conrelid JOIN pg_namespace n ON n.oid = c.relnamespace
WHERE k.confrelid IN (SELECT relid FROM pg_partition_ancestors($1::oid::regclass))
  AND (k.conparentid = 0 OR EXISTS (SELECT 1 FROM pg_inherits WHERE inhrelid = k.conrelid AND inhdetachpending))
ORDER BY k.conname
