-- Each of the upper bounds $1 plus the retention $2, on the session's calendar.
SELECT upper_bound + $2::text::interval FROM unnest($1::timestamptz[]) WITH ORDINALITY AS bounds (upper_bound, position)
ORDER BY position
