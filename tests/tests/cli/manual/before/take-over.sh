# shellcheck shell=bash
# Two tables that a script has partitioned by day, with two days ahead.
sql <<'END'
SET timezone = 'UTC';
CREATE TABLE orders (id bigint, at timestamptz NOT NULL) PARTITION BY RANGE (at);
CREATE TABLE clicks (id bigint, day date NOT NULL) PARTITION BY RANGE (day);
SELECT format('CREATE TABLE %I PARTITION OF %I FOR VALUES FROM (%L) TO (%L)',
              name || to_char(current_date + n, '_YYYYMMDD'), name, current_date + n, current_date + n + 1)
FROM (VALUES ('orders', 90), ('clicks', 7)) AS tables (name, days), generate_series(-days, 2) AS n \gexec
INSERT INTO orders SELECT n, current_date - n FROM generate_series(0, 90) AS n;
INSERT INTO clicks SELECT n, current_date - n FROM generate_series(0, 7) AS n;
END
