-- The first ten letters of the ULID $1 count milliseconds, five bits each. NULL if it is none.
SELECT to_timestamp(sum((strpos('0123456789ABCDEFGHJKMNPQRSTVWXYZ', substr(letters, place, 1)) - 1)::bigint << (50 - 5 * place)) / 1000)
FROM rpad(upper($1::text COLLATE "C"), 10, '0') letters, generate_series(1, 10) place
WHERE letters ~ '^[0-7][0-9A-HJKMNP-TV-Z]*$'
