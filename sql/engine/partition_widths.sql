-- For each range from $1 to $2, its width on the session's wall clock and its start in the format $3.
SELECT CASE WHEN (wall_from, wall_to) = (date_trunc('month', wall_from), date_trunc('month', wall_to)) THEN age(wall_to, wall_from)
            ELSE wall_to - wall_from END::text AS width,
       to_char(wall_from, $3) AS fields
FROM unnest($1::timestamptz[], $2::timestamptz[]) WITH ORDINALITY AS ranges (lower, upper, position),
LATERAL (SELECT lower::timestamp AS wall_from, upper::timestamp AS wall_to) wall
ORDER BY position
