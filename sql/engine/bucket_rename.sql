-- Records the present name and clause of the bucket $1, and returns the table that has this name. An
-- engine in whose time zone the clause prints otherwise must look again.
WITH revised AS (
    UPDATE pgretire.families SET revision = revision + 1
    WHERE name = (SELECT family FROM pgretire.buckets WHERE id = $1 AND bound_clause <> $4)
)
UPDATE pgretire.buckets SET table_schema = $2, table_name = $3, bound_clause = $4 WHERE id = $1 RETURNING relation::oid
