-- The walk $2 of kind $1 could not delete the rows with the keys $3, at the time $4. One key is followed from walk
-- to walk, and counts from the second time that it is met.
UPDATE pgretire.sweeps
SET undeleted_key = CASE WHEN undeleted_key = ANY ($3::text[]) THEN undeleted_key ELSE $3[1] END, undeleted_walk = $2::bigint,
    undeleted_since = CASE WHEN undeleted_key = ANY ($3) AND undeleted_walk >= $2::bigint - 1 THEN least(undeleted_since, $4) END
WHERE name = $1 AND (undeleted_key = ANY ($3) OR coalesce(undeleted_walk < $2::bigint - 1, true))
