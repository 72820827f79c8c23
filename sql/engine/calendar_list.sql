-- The edges numbered $4 to $5 of the grid of $2 (as an interval, $3) around $1, in the session's
-- time zone; and the instant before which a retention of $7 has passed. $6 counts in elapsed hours,
-- not in hours of the wall clock.
SELECT CASE WHEN $6 THEN date_trunc('hour', $1::timestamptz) + n * interval '1 hour' ELSE wall::timestamptz END AS at,
       wall::text, wall <= $1::timestamptz::timestamp AS shown,
       $1::timestamptz - $7::text::interval AS horizon
FROM generate_series($4::integer, $5::integer) AS n,
LATERAL (SELECT date_trunc($2, $1::timestamptz::timestamp) + n * $3::text::interval AS wall) AS local
ORDER BY n
