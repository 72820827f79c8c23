SELECT EXISTS (SELECT 1 FROM pg_index JOIN pg_class ON oid = indexrelid WHERE indrelid = $1 AND relname::text = $2 AND indisvalid)
