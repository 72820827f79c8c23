-- Registers partitions in the family $1, each promised until its date in $2.
WITH found AS (
    SELECT * FROM unnest($2::timestamptz[], $3::text[], $4::text[], $5::text[], $6::timestamptz[], $7::timestamptz[])
        AS p (keep_until, table_schema, table_name, clause, lower_bound, upper_bound)
), adopted AS (
    INSERT INTO pgretire.buckets (family, table_schema, table_name, bound_clause, lower_bound, upper_bound)
    SELECT $1, table_schema, table_name, clause, lower_bound, upper_bound FROM found
    RETURNING id, relation::oid AS oid, table_schema, table_name, lower_bound, upper_bound
), carried AS (
    -- Stored, since a dump or a merge ends the link to the table's former family.
    SELECT id, lower_bound, upper_bound, c.* FROM adopted, pgretire.carried_over(oid, $1, lower_bound, upper_bound) c
), noted AS (
    INSERT INTO pgretire.bucket_notes (bucket_id, keep_until)
    SELECT id, max(keep_until) FROM (
        SELECT id, keep_until FROM adopted JOIN found USING (table_schema, table_name)
        UNION ALL
        SELECT id, keep_until FROM carried
    ) promises GROUP BY id
), held AS (
    INSERT INTO pgretire.holds (part_of, bucket_id, family, lower_bound, upper_bound, note, placed_at, placed_by)
    SELECT DISTINCT h.id, c.id, $1, c.lower_bound, c.upper_bound, h.note, h.placed_at, h.placed_by
    FROM carried c JOIN pgretire.holds h ON h.id = c.hold_id
)
SELECT id, oid FROM adopted WHERE oid IS NOT NULL
