-- The first day that is not before the key $1. A bound need not be a date: 20270100 and 20270199 are common.
-- As text, a shorter bound comes before all that start with it. NULL for a bound within a day.
SELECT least(year + make_interval(months => greatest(month, 1) - 1, days => CASE WHEN month > 0 THEN greatest(day, 1) - 1 ELSE 0 END),
             year + make_interval(months => least(greatest(month, 1), 12)))
FROM (SELECT CASE WHEN pg_typeof($1) IN ('integer', 'bigint', 'numeric') THEN $1::text ELSE rpad($1::text, 8, '0') END) bound (digits),
LATERAL (SELECT ceil(least(greatest(digits::numeric, 10101), 99991231))::integer) clamped (number),
LATERAL (SELECT make_timestamp(number / 10000, 1, 1, 0, 0, 0), number / 100 % 100, number % 100) parts (year, month, day)
WHERE pg_typeof($1) IN ('integer', 'bigint', 'numeric') OR substr($1::text, 9) !~ '[^0]'
