-- The bare name of the table $1, if it is the table $2, lies above that, or is its partition $3.
SELECT relname::text FROM pg_class
WHERE oid = to_regclass($1) AND (oid = to_regclass($3) OR oid IN (SELECT relid FROM pg_partition_ancestors(to_regclass($2))))
