-- Registers partitions in the family $1, each promised until it expires. One that takes the place of an
-- earlier bucket inherits what was promised for that.
WITH found AS MATERIALIZED (
    SELECT p.*, greatest(p.expires_at, (
        SELECT max(n.keep_until) FROM pgretire.buckets old JOIN pgretire.bucket_notes n ON n.bucket_id = old.id
        WHERE old.family = $1 AND old.state = 'retired'
          AND old.upper_bound > p.lower_bound AND old.lower_bound < p.upper_bound
    )) AS keep_until
    FROM unnest($2::timestamptz[], $3::oid[], $4::text[], $5::text[], $6::text[], $7::timestamptz[], $8::timestamptz[])
        AS p (expires_at, oid, schema, name, clause, lower_bound, upper_bound)
), adopted AS (
    INSERT INTO pgretire.buckets (family, relation, table_schema, table_name, bound_clause, lower_bound, upper_bound)
    SELECT $1, oid, schema, name, clause, lower_bound, upper_bound FROM found
    RETURNING id, relation::oid AS oid
), noted AS (
    INSERT INTO pgretire.bucket_notes (bucket_id, keep_until) SELECT id, keep_until FROM adopted JOIN found USING (oid)
)
SELECT id, oid FROM adopted
