CREATE SCHEMA attic;
CREATE SCHEMA harness;

-- Every table that can hold a row, whether attached or not. A partition's bounds are on the wall clock.
CREATE VIEW harness.tables AS
SELECT c.oid, format('%s.%I', relnamespace::regnamespace, relname) AS name, relname::text,
       coalesce(inhparent = to_regclass('t'), false) AS attached,
       substring(pg_get_expr(relpartbound, 0) FROM $$FROM \('(.*?)'$$)::timestamp AS lower,
       substring(pg_get_expr(relpartbound, 0) FROM $$TO \('(.*?)'$$)::timestamp AS upper
FROM pg_class c LEFT JOIN pg_inherits ON inhrelid = c.oid
WHERE relkind = 'r' AND relnamespace IN ('public'::regnamespace, 'attic'::regnamespace);

CREATE FUNCTION harness.ids(name text) RETURNS integer[] LANGUAGE plpgsql AS $$
DECLARE
    ids integer[];
BEGIN
    EXECUTE format('SELECT ARRAY(SELECT id FROM %s ORDER BY id)', name) INTO ids;
    RETURN ids;
EXCEPTION WHEN undefined_table THEN
    RETURN '{}';
END $$;

-- Six days, each with a row just after its start and one just before its end.
CREATE PROCEDURE harness.reset() LANGUAGE plpgsql AS $$
DECLARE
    doomed text;
    day date;
BEGIN
    FOR doomed IN SELECT name FROM harness.tables LOOP
        EXECUTE format('DROP TABLE %s', doomed);
    END LOOP;
    DROP TABLE IF EXISTS t, elsewhere;
    DELETE FROM pgretire.holds;
    DELETE FROM pgretire.families;
    CREATE TABLE t (id integer, at timestamp NOT NULL) PARTITION BY RANGE (at);
    CREATE TABLE elsewhere (LIKE t) PARTITION BY LIST (id);
    FOR n IN 0..5 LOOP
        day := date '2030-01-07' + n;
        EXECUTE format('CREATE TABLE d%s PARTITION OF t FOR VALUES FROM (%L) TO (%L)', n, day, day + 1);
        INSERT INTO t VALUES (2 * n, day + time '00:30'), (2 * n + 1, day + time '23:30');
    END LOOP;
END $$;
