-- The least ULID of the instant $1.
SELECT rpad(string_agg(substr('0123456789ABCDEFGHJKMNPQRSTVWXYZ', ((millis >> (50 - 5 * place)) & 31)::integer + 1, 1), '' ORDER BY place), 26, '0')
FROM (SELECT floor(extract(epoch FROM $1) * 1000)::bigint) instant (millis), generate_series(1, 10) place
