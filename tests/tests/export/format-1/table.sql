-- The table that the export beside this file was made from.
CREATE TYPE mood AS ENUM ('ok');
CREATE TABLE t (
    at timestamptz, a boolean, b smallint, c integer, d bigint, e real, f float8, g numeric(10, 3), h numeric(30, 2), i numeric,
    j text, k json, l jsonb, m bytea, n uuid, o date, p time, q timestamp, r2 interval, s inet, u integer[], v mood[], w integer[]
) PARTITION BY RANGE (at);
CREATE TABLE t_2020 PARTITION OF t FOR VALUES FROM ('2020-01-01 00:00+00') TO ('2021-01-01 00:00+00');
INSERT INTO t VALUES (
    '2020-03-01 09:30+00', true, -1, 2, 3, 0.5, 'NaN', -1.25, 1e20, 0.10,
    'é', '{"a" : 1}', '[1]', '\x00', 'f0000000-0123-4567-89ab-cdef00000001', '-infinity', '12:00', 'infinity', '1 mon -2 days',
    '10.0.0.1', '{1,NULL}', '{ok}', '{{1},{2}}'
);
INSERT INTO t VALUES ('2020-04-01 00:00+00');
