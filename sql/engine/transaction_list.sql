-- The transactions that hold a lock on the partitions $1 or on the tables $2. Autovacuum runs as no
-- role, and counts only where it prevents wraparound: otherwise it gives way.
SELECT now(), coalesce(l.pid, 0) AS pid, l.virtualtransaction, bool_or(l.relation <> ALL ($1::oid[])) AS shared
FROM pg_locks l
WHERE (l.relation = ANY ($1) OR l.relation = ANY ($2::oid[])) AND l.granted AND l.mode <> 'SIReadLock'
  AND l.database = (SELECT oid FROM pg_database WHERE datname = current_database())
  AND l.pid IS DISTINCT FROM pg_backend_pid()
GROUP BY l.pid, l.virtualtransaction
HAVING l.pid IS NULL OR EXISTS (SELECT 1 FROM pg_stat_get_activity(l.pid) a WHERE a.usesysid IS NOT NULL) OR EXISTS (
    SELECT 1 FROM pg_class c,
    LATERAL (VALUES ('autovacuum_freeze_max_age', age(c.relfrozenxid)),
                    ('autovacuum_multixact_freeze_max_age', mxid_age(c.relminmxid))) AS ages (setting, age)
    WHERE c.oid = ANY (array_agg(l.relation)) AND c.relkind = 'r' AND ages.age > least(
        current_setting(setting)::integer,
        (SELECT option_value::integer FROM pg_options_to_table(c.reloptions) WHERE option_name = setting)))
