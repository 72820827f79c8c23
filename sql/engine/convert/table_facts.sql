-- What the statements for the table $1 with the time column $2 depend on. Its old rows are in the table $3.
SELECT quote_ident($2) AS printed_column,
       (SELECT attnotnull FROM pg_attribute WHERE attrelid = c.oid AND attname::text = $2) AS not_null,
       (SELECT spcname::text FROM pg_tablespace WHERE oid = c.reltablespace) AS tablespace,
       (SELECT string_agg(quote_ident(attname), ', ' ORDER BY attnum) FROM pg_attribute
        WHERE attrelid = c.oid AND attnum > 0 AND NOT attisdropped AND attgenerated = '') AS stored_columns,
       row_security_active(c.oid) AS rows_hidden,
       pg_total_relation_size($3::oid) AS bytes,
       -- Publications that take in every table of the database or the schema, also one that is being filled.
       (SELECT min(pubname::text) FROM pg_publication p
        WHERE pubinsert AND (puballtables OR EXISTS (
            SELECT 1 FROM pg_depend own JOIN pg_depend other USING (classid, objid)
            WHERE own.refclassid = 'pg_publication'::regclass AND own.refobjid = p.oid
              AND other.refclassid = 'pg_namespace'::regclass AND other.refobjid = c.relnamespace))) AS blanket_publication,
       ARRAY(SELECT relname::text FROM pg_class WHERE relname ~ '_(initial|widened|undone)$' AND relnamespace = c.relnamespace
             UNION
             SELECT typname::text FROM pg_type WHERE typname ~ '_(initial|undone)$' AND typnamespace = c.relnamespace) AS taken_names
FROM pg_class c WHERE c.oid = $1
