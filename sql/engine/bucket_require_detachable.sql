-- Fails unless the name $2 still means the sealed and attached table of the bucket $1, and nothing
-- calls that back at the time $3.
SELECT pgretire.require(EXISTS (
    SELECT 1 FROM pgretire.buckets b JOIN pgretire.bucket_notes n ON n.bucket_id = b.id
    WHERE b.id = $1 AND b.relation = to_regclass($2) AND n.keep_until <= coalesce($3, statement_timestamp())
      AND EXISTS (SELECT 1 FROM pg_class WHERE oid = b.relation AND pg_get_expr(relpartbound, 0) = b.bound_clause)
      AND EXISTS (SELECT 1 FROM pg_constraint WHERE conrelid = b.relation AND conname = 'pgretire_bucket_retiring')
      AND NOT EXISTS (
          SELECT 1 FROM pgretire.holds h
          WHERE (h.family = b.family OR h.family IS NULL) AND h.lower_bound < b.upper_bound AND b.lower_bound < h.upper_bound)
), 'the bucket has changed')
