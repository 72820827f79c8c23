-- What decides how partitions can leave the table $1. This locks nothing.
WITH ancestors AS MATERIALIZED (SELECT relid::oid AS oid FROM pg_partition_ancestors($1::oid))
SELECT
    catch_all.oid AS default_partition, catch_all.relname::text AS name,
    (SELECT nspname::text FROM pg_namespace WHERE oid = catch_all.relnamespace) AS schema,
    EXISTS (SELECT 1 FROM pg_inherits WHERE inhparent = $1 AND inhdetachpending) AS pending,
    to_regclass('pg_dist_partition') IS NOT NULL AS citus,
    current_setting('server_version_num')::integer AS version,
    EXISTS (SELECT 1 FROM ancestors JOIN pg_partitioned_table ON partrelid = ancestors.oid WHERE partstrat = 'h') AS under_hash,
    -- Publications of a schema have their own catalog, which PostgreSQL 14 lacks.
    EXISTS (
        SELECT 1 FROM pg_publication p WHERE p.pubdelete AND (
            p.puballtables
            OR EXISTS (SELECT 1 FROM pg_publication_rel WHERE prpubid = p.oid AND prrelid IN (SELECT oid FROM ancestors))
            OR EXISTS (SELECT 1 FROM pg_depend WHERE refclassid = 'pg_publication'::regclass AND refobjid = p.oid
                       AND classid = to_regclass('pg_catalog.pg_publication_namespace')))
    ) AS published,
    current_setting('archive_mode') <> 'off'
        OR EXISTS (SELECT 1 FROM pg_get_replication_slots() WHERE slot_type = 'physical')
        OR EXISTS (SELECT 1 FROM pg_stat_get_wal_senders() sender
                   WHERE NOT EXISTS (SELECT 1 FROM pg_get_replication_slots() WHERE active_pid = sender.pid)) AS standby,
    -- Found through pg_depend, since pg_constraint has no index on the referenced table. Every
    -- partition depends on the parent too, but on the whole table and not on a column.
    EXISTS (SELECT 1 FROM pg_depend d
            WHERE d.refclassid = 'pg_class'::regclass AND d.refobjid = $1 AND d.refobjsubid > 0
              AND d.classid = 'pg_constraint'::regclass
              AND EXISTS (SELECT 1 FROM pg_constraint WHERE oid = d.objid AND confrelid = $1 OFFSET 0)) AS is_referenced
FROM (SELECT) AS always_one_row
LEFT JOIN pg_class catch_all ON catch_all.oid = (SELECT partdefid FROM pg_partitioned_table WHERE partrelid = $1)
