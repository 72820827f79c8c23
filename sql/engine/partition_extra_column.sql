-- A column of the table $2 that the table $1 does not have with the same type.
SELECT attname::text FROM pg_attribute own
WHERE attrelid = $2 AND attnum > 0 AND NOT attisdropped AND NOT EXISTS (
    SELECT 1 FROM pg_attribute WHERE attrelid = $1 AND (attname, atttypid, atttypmod) = (own.attname, own.atttypid, own.atttypmod))
ORDER BY attnum LIMIT 1
