UPDATE pgretire.buckets SET table_schema = $2, table_name = $3, bound_clause = $4, lower_bound = $5, upper_bound = $6
WHERE id = $1
