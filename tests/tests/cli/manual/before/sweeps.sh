# shellcheck shell=bash
sql <<'END'
CREATE TABLE users (id bigint PRIMARY KEY, deleted_at timestamptz);
INSERT INTO users SELECT n, CASE WHEN n % 4 = 0 THEN now() - interval '1 day' END FROM generate_series(1, 5000) AS n;
END
pgretire --config /dev/null migrate
