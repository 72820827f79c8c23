-- When the last row below each of the upper bounds $1 has been kept for the retention $2, on the
-- session's calendar. A month after 29, 30 and 31 January is the same day, so the evening before counts too.
SELECT coalesce(greatest(upper_bound + retention, date_trunc('day', upper_bound) - tick + retention + tick), 'infinity')
FROM unnest($1::timestamptz[]) WITH ORDINALITY AS bounds (upper_bound, position),
     (VALUES ($2::text::interval, interval '1 microsecond')) AS lengths (retention, tick)
ORDER BY position
