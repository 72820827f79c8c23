-- All that an idle pass reads, for the families $1 at the time $2. It locks no user table.
-- The fingerprint changes when the table or its DEFAULT partition is renamed, a partition is attached or detached, or a fence is raised.
SELECT
    coalesce($2, now()) AS now, pg_is_in_recovery() AS standby,
    (SELECT coalesce(max(version), 0) FROM pgretire.pgretire_migrations) AS version,
    (SELECT relispopulated FROM pg_class WHERE oid = 'pgretire.dump_loaded'::regclass) AS loaded,
    f.name, f.revision, f.settled_for, f.settled_until, f.covered_until, f.trouble, f.ticked_at, f.brake,
    coalesce((SELECT hashname(relname)::bigint + relnamespace::bigint FROM pg_class WHERE oid = f.parent), 0)
    + coalesce((SELECT hashname(relname)::bigint + relnamespace::bigint FROM pg_class
                WHERE oid = (SELECT nullif(partdefid, 0) FROM pg_partitioned_table WHERE partrelid = f.parent)), 0)
    + (SELECT coalesce(sum(hashoid(inhrelid) # hashtext(xmin::text)), 0) FROM pg_inherits WHERE inhparent = f.parent)
    + (SELECT coalesce(sum(hashint4(id)), 0) FROM pgretire.buckets WHERE family = f.name AND state = 'retiring')
    AS fingerprint
FROM (SELECT) AS always_one_row LEFT JOIN (
    SELECT f.* FROM unnest($1::text[]) wanted, LATERAL (SELECT * FROM pgretire.families WHERE name = wanted OFFSET 0) f
) f ON true
