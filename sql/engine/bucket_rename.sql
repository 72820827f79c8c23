-- Records the present name and clause of the bucket $1, and returns the table that has this name.
UPDATE pgretire.buckets SET table_schema = $2, table_name = $3, bound_clause = $4 WHERE id = $1 RETURNING relation::oid
