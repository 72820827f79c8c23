-- The stored settings in words, unless they are $1, $2 and $3.
SELECT coalesce('max_expiry_seconds is ' || max_expiry_seconds || ', retiring is ' || retiring || ', erase_after is ' || erase_after, 'none')
FROM batch.read_settings()
WHERE (max_expiry_seconds, retiring, erase_after) IS DISTINCT FROM ($1, $2, make_interval(secs => $3))
