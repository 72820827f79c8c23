-- The interval $1 as the server prints it, what it consists of, and whether the session's zone changes its clocks.
SELECT retention::text AS text, date_trunc('month', retention) <> '0' AS has_months,
       date_trunc('day', retention) <> date_trunc('month', retention) AS has_days,
       (SELECT count(DISTINCT extract(timezone FROM now() + month * interval '1 month')) > 1
        FROM generate_series(-12, 12) month) AS clocks_change
FROM (SELECT $1::text::interval AS retention) given
