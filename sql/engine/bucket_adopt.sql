-- Registers partitions in the family $1, each promised until its date in $2.
WITH found AS (
    SELECT * FROM unnest($2::timestamptz[], $3::text[], $4::text[], $5::text[], $6::timestamptz[], $7::timestamptz[])
        AS p (keep_until, table_schema, table_name, clause, lower_bound, upper_bound)
), adopted AS (
    INSERT INTO pgretire.buckets (family, table_schema, table_name, bound_clause, lower_bound, upper_bound)
    SELECT $1, table_schema, table_name, clause, lower_bound, upper_bound FROM found
    RETURNING id, relation::oid AS oid, table_schema, table_name
), noted AS (
    INSERT INTO pgretire.bucket_notes (bucket_id, keep_until)
    SELECT id, keep_until FROM adopted JOIN found USING (table_schema, table_name)
)
SELECT id, oid FROM adopted WHERE oid IS NOT NULL
