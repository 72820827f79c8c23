-- Records a bucket's present name and bounds. An engine that reads them otherwise must look again.
WITH amended AS (
    UPDATE pgretire.buckets SET table_schema = $2, table_name = $3, bound_clause = $4, lower_bound = $5, upper_bound = $6
    WHERE id = $1 RETURNING family
)
UPDATE pgretire.families SET revision = revision + 1 WHERE name = (SELECT family FROM amended)
