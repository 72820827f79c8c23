-- Whether COPY takes the table $1 by its name and gives every column.
SELECT relkind = 'r' AND NOT EXISTS (SELECT 1 FROM pg_attribute WHERE attrelid = c.oid AND attgenerated <> '' AND NOT attisdropped)
FROM pg_class c WHERE oid = $1::text::regclass
