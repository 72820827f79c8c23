-- Whether the table $1 is one heap, whether it has a generated column, which COPY leaves out, and whether its
-- text reaches the client unconverted.
SELECT relkind = 'r' AND relam = (SELECT oid FROM pg_am WHERE amname = 'heap') AS is_heap,
       EXISTS (SELECT 1 FROM pg_attribute WHERE attrelid = c.oid AND attgenerated <> '' AND NOT attisdropped) AS has_generated,
       current_setting('server_encoding') = current_setting('client_encoding') AS same_encoding
FROM pg_class c WHERE oid = $1::text::regclass
