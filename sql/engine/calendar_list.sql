-- The edges numbered $3 to $4 of the grid of the width $2 around $1, in the session's time zone; and the instant
-- before which a retention of $6 has passed. $5 counts in elapsed time, not on the wall clock.
-- The grid goes through the $7 of the instant $8, or else through a Monday that starts a year.
SELECT CASE WHEN $5 THEN date_bin(width, $1, date_trunc('hour', $1)) + n * width ELSE wall::timestamptz END AS at,
       -- A time that the clock shows twice is read as the later instant. This is the earlier.
       CASE WHEN ahead::timestamp = wall THEN ahead END AS first_shown_at,
       wall::text, wall <= wall_now AS shown, coalesce($1 - $6::text::interval, '-infinity') AS horizon
FROM (
    SELECT $2::text::interval AS width, $1::timestamptz::timestamp AS wall_now,
           coalesce(date_trunc($7, $8::timestamptz::timestamp), '2001-01-01') AS origin
) grid,
LATERAL (SELECT extract(year FROM width) * 12 + extract(month FROM width) AS months) length,
LATERAL (
    SELECT floor(CASE months
        WHEN 0 THEN extract(epoch FROM wall_now - origin) / extract(epoch FROM width)
        ELSE ((extract(year FROM wall_now) - extract(year FROM origin)) * 12
              + extract(month FROM wall_now) - extract(month FROM origin)) / months END) AS current
) steps,
generate_series($3::integer, $4::integer) AS n,
LATERAL (SELECT origin + (current + n) * width AS wall) AS local,
LATERAL (SELECT $1 + make_interval(secs => extract(epoch FROM wall - wall_now)) AS ahead) AS unchanged_clock
ORDER BY n
