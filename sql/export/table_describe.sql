-- Whether the table $1 is one heap, and whether it has a generated column, which COPY leaves out.
SELECT relkind = 'r' AND relam = (SELECT oid FROM pg_am WHERE amname = 'heap') AS is_heap,
       EXISTS (SELECT 1 FROM pg_attribute WHERE attrelid = c.oid AND attgenerated <> '' AND NOT attisdropped) AS has_generated
FROM pg_class c WHERE oid = $1::text::regclass
