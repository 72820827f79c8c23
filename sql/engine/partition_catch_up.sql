-- The next statement that the detached table $2 of the bucket $4 needs before it can be attached to $1 without a
-- scan: for what the parent has gained or lost since, and for a check of its bounds $3.
WITH RECURSIVE siblings (oid) AS (
    SELECT inhrelid FROM pg_inherits WHERE inhparent = $1
    UNION ALL
    SELECT inhrelid FROM siblings JOIN pg_inherits ON inhparent = siblings.oid
), columns AS (
    SELECT a.*, own.attnum IS NULL AS lacking, own.attnotnull AS own_not_null, own.attnum AS own_attnum,
           pg_get_expr(d.adbin, d.adrelid) AS expression
    FROM pg_attribute a
    LEFT JOIN pg_attribute own ON own.attrelid = $2 AND own.attname = a.attname
    LEFT JOIN pg_attrdef d ON d.adrelid = a.attrelid AND d.adnum = a.attnum
    WHERE a.attrelid = $1 AND a.attnum > 0 AND NOT a.attisdropped
), constraints AS (
    SELECT *, regexp_replace(pg_get_constraintdef(oid), ' NOT VALID$', '') AS definition FROM pg_constraint
    WHERE conrelid IN ($1, $2) AND contype IN ('c', 'f', 'p', 'u')
      -- A key to a partitioned table has a further row for each of its partitions.
      AND NOT EXISTS (SELECT 1 FROM pg_constraint whole WHERE whole.oid = pg_constraint.conparentid AND whole.conrelid = pg_constraint.conrelid)
), wanted AS (
    SELECT conname, contype, convalidated, definition FROM constraints WHERE conrelid = $1
    UNION ALL
    -- The bounds under a hash name an OID, which no dump can load.
    SELECT 'pgretire_bounds', 'c', true,
           format('CHECK (%s%s)', $3::text, CASE WHEN above !~ 'satisfies_hash_partition' THEN ' AND ' || above END)
    FROM pg_get_partition_constraintdef($1) AS above
), inherited AS (
    SELECT unnest(inherited)::name AS name FROM pgretire.bucket_notes WHERE bucket_id = $4
), indexes AS (
    SELECT i.*, regexp_replace(substr(definition, strpos(definition, own_name) + length(own_name)), ' WITH \(.*?\)', '') AS shape
    FROM pg_index i JOIN pg_class t ON t.oid = i.indrelid, pg_get_indexdef(i.indexrelid) AS definition,
         format(' %s.%I', t.relnamespace::regnamespace, t.relname) AS own_name
    WHERE i.indrelid IN ($1, $2) AND NOT i.indisexclusion
)
SELECT statement FROM (
    SELECT 0, 0, format('ALTER TABLE %s DROP CONSTRAINT %I', $2::oid::regclass, conname)
    FROM constraints own
    WHERE conrelid = $2
      AND (conname IN (SELECT name FROM inherited) OR contype = 'c' AND conname IN (SELECT conname FROM constraints WHERE conrelid = $1))
      AND NOT EXISTS (SELECT 1 FROM wanted w WHERE w.definition = own.definition AND (w.contype <> 'c' OR w.conname = own.conname))
    UNION ALL
    SELECT 0, 1, format('DROP INDEX %s', indexrelid::regclass)
    FROM indexes own
    WHERE indrelid = $2 AND (SELECT relname FROM pg_class WHERE oid = indexrelid) IN (SELECT name FROM inherited)
      AND NOT EXISTS (SELECT 1 FROM indexes WHERE indrelid = $1 AND (shape, indisunique) = (own.shape, own.indisunique))
    UNION ALL
    -- Unless the partitions have it of their own.
    SELECT 0, 2, format('ALTER TABLE %s ALTER %I DROP NOT NULL', $2::oid::regclass, attname)
    FROM columns
    WHERE own_not_null AND NOT attnotnull
      AND NOT EXISTS (SELECT 1 FROM pg_attribute s WHERE s.attrelid IN (SELECT oid FROM siblings) AND s.attname = columns.attname AND s.attnotnull)
      AND NOT EXISTS (SELECT 1 FROM indexes WHERE indrelid = $2 AND (indisprimary OR indisreplident) AND own_attnum = ANY (indkey))
    UNION ALL
    -- Its rows get what the rows that stayed attached got. The default may have changed since.
    SELECT 1, attnum, format('ALTER TABLE %s ADD %I %s', $2::oid::regclass, attname, format_type(atttypid, atttypmod))
        || CASE WHEN attcollation <> 0 THEN ' COLLATE ' || attcollation::regcollation ELSE '' END
        || CASE WHEN attgenerated <> '' THEN
               format(' GENERATED ALWAYS AS (%s) %s', expression, CASE attgenerated WHEN 's' THEN 'STORED' ELSE 'VIRTUAL' END)
           ELSE concat(' DEFAULT ' || coalesce(
                   (SELECT quote_literal(array_to_string(s.attmissingval, '')) FROM pg_attribute s
                    WHERE s.attrelid IN (SELECT oid FROM siblings) AND s.attname = columns.attname AND s.atthasmissing LIMIT 1),
                   CASE WHEN attnotnull THEN expression END),
               format('; ALTER TABLE %s ALTER %I %s', $2::oid::regclass, attname, coalesce('SET DEFAULT ' || expression, 'DROP DEFAULT')))
           END
    FROM columns WHERE lacking
    UNION ALL
    SELECT 2, attnum, format('ALTER TABLE %s ALTER %I SET NOT NULL', $2::oid::regclass, attname)
    FROM columns WHERE attnotnull AND NOT own_not_null
    UNION ALL
    -- In two steps, since validating locks nobody out. Before 18, a partitioned table takes no such foreign key.
    SELECT 3, 0, CASE WHEN own.conname IS NOT NULL THEN format('ALTER TABLE %s VALIDATE CONSTRAINT %I', $2::oid::regclass, own.conname)
        ELSE format('ALTER TABLE %s ADD %s %s %s', $2::oid::regclass,
                    CASE WHEN w.contype = 'c' THEN format('CONSTRAINT %I', w.conname) END, w.definition,
                    CASE WHEN w.contype = 'c' OR w.contype = 'f' AND (SELECT relkind FROM pg_class WHERE oid = $2) = 'r' THEN 'NOT VALID' END)
        END
    FROM wanted w LEFT JOIN constraints own
        ON own.conrelid = $2 AND CASE w.contype WHEN 'c' THEN own.conname = w.conname ELSE own.definition = w.definition END
    WHERE own.conname IS NULL OR w.convalidated AND NOT own.convalidated
    UNION ALL
    SELECT 4, 0, format('CREATE %sINDEX ON %s%s', CASE WHEN indisunique THEN 'UNIQUE ' END, $2::oid::regclass, shape)
    FROM indexes i
    WHERE indrelid = $1 AND NOT EXISTS (SELECT 1 FROM indexes WHERE indrelid = $2 AND (shape, indisunique) = (i.shape, i.indisunique))
) AS statements (step, position, statement)
ORDER BY step, position LIMIT 1
