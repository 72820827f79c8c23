-- Ends the waits of kind $1 that have lost their reason: for a legal hold when none is left, and
-- those past the longest pause $3, in seconds, from now ($2), which a wrong clock has set.
UPDATE pgretire.sweep_failures SET retry_at = $2
WHERE sweep = $1 AND retry_at > $2
  AND (retry_at > $2 + make_interval(secs => $3) OR attempts = 0 AND NOT EXISTS (SELECT 1 FROM pgretire.holds))
