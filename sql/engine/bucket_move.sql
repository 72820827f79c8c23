-- Records that the clauses of the buckets $1 now mean the times from $2 to $3. An engine that reads them
-- otherwise must look again. With $4, the brake does too.
WITH moved AS (
    UPDATE pgretire.buckets
    SET lower_bound = ($2::timestamptz[])[array_position($1, id)], upper_bound = ($3::timestamptz[])[array_position($1, id)]
    WHERE id = ANY ($1::integer[]) RETURNING family
)
UPDATE pgretire.families SET revision = revision + 1, brake = CASE WHEN $4 AND brake IS DISTINCT FROM 'jumped' THEN 'armed' ELSE brake END
WHERE name = (SELECT min(family) FROM moved)
