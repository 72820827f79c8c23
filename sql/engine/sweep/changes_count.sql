-- For each of the tables $1, a number that grows when this transaction changes or removes rows of it.
-- The counters are those of pg_stat_xact_user_tables. They miss TRUNCATE, DROP and rows that another
-- server stores, which only a lock shows.
WITH locked AS MATERIALIZED (
    SELECT l.relation FROM pg_locks l
    WHERE l.pid = pg_backend_pid() AND (
        l.mode = 'AccessExclusiveLock'
        OR l.mode = 'RowExclusiveLock' AND (
            EXISTS (SELECT 1 FROM pg_foreign_table WHERE ftrelid = l.relation)
            OR EXISTS (SELECT 1 FROM pg_extension WHERE extname = 'citus')))
)
SELECT relation,
       pg_stat_get_xact_tuples_updated(relation) + pg_stat_get_xact_tuples_deleted(relation)
           + (SELECT count(*) FROM locked l WHERE l.relation = t.relation) AS changes,
       current_setting('track_counts')::boolean AS counted
FROM unnest($1::oid[]) AS t (relation)
