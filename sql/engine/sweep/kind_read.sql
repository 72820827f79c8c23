-- Where kind $1 stands, and the failed item that is next to be tried. $2 overrides the clock.
SELECT coalesce($2, clock_timestamp()) AS now, s.key_format, s.walks, s.after_key, s.more, s.started_at, s.turned_at,
       (SELECT note FROM pgretire.holds WHERE family IS NULL ORDER BY id LIMIT 1) AS hold,
       EXISTS (SELECT 1 FROM pgretire.holds) AS any_hold,
       f.key AS failed_key, f.retry_at
FROM pgretire.sweeps s
LEFT JOIN LATERAL (
    SELECT key, retry_at FROM pgretire.sweep_failures WHERE sweep = s.name ORDER BY retry_at LIMIT 1
) f ON true
WHERE s.name = $1
