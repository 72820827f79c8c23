-- `held`: the tables that a hold may cover, less what a kind checks by itself: it updates the tables $2, and deletes
-- from the tables $3. The last two columns count other changes to those, if a hold concerns them.
-- `free`: the tables $1 and their partitions, less what any hold may cover; NULL if there is no hold.
-- A deletion names what is free, so that a partition which is attached a moment later is left alone.
WITH RECURSIVE families AS (
    SELECT * FROM pgretire.families f WHERE EXISTS (SELECT 1 FROM pgretire.holds WHERE family = f.name OR family IS NULL)
), companions (relation) AS (
    SELECT pgretire.table_named(stored ->> 0, stored ->> 1) FROM families f, jsonb_array_elements(f.companions) stored
), own (relation) AS (
    SELECT unnest(($2::text[] || $3::text[])::regclass[])
), tree (relation, role) AS (
    SELECT * FROM (
        SELECT unnest($1::oid[]), 'swept'
        UNION ALL
        SELECT relation::oid, CASE WHEN relation = ANY ($2::regclass[]) THEN 'updated' ELSE 'emptied' END FROM own
        WHERE EXISTS (SELECT 1 FROM companions WHERE relation IN (TABLE own))
        UNION ALL
        -- A partition that is not adopted yet has no known bounds, so the whole family is in doubt.
        -- So is a table that has taken the name of the family's, and perhaps its rows.
        SELECT unnest(ARRAY[parent, pgretire.table_named(parent_schema, parent_name)])::oid, 'doubtful'
        FROM families
        UNION ALL
        SELECT relation::oid, 'doubtful' FROM companions WHERE relation NOT IN (TABLE own)
        UNION ALL
        -- And a DEFAULT partition that someone has detached.
        SELECT pgretire.table_named(stored ->> 0, stored ->> 1)::oid, 'doubtful'
        FROM families f, jsonb_array_elements(f.default_partitions) stored
        UNION ALL
        SELECT b.relation::oid, CASE WHEN EXISTS (
            SELECT 1 FROM pgretire.holds h
            WHERE coalesce(h.family, b.family) = b.family AND h.lower_bound < b.upper_bound AND b.lower_bound < h.upper_bound
        -- Only the companions tell which times a bucket's rows belong to.
        ) OR b.family IN (SELECT name FROM families WHERE companions <> '[]' AND parent NOT IN (TABLE own))
        THEN 'held' WHEN clause IS NULL OR clause IN (b.bound_clause, in_utc) THEN 'free' ELSE 'rebound' END
        FROM pgretire.buckets b,
        -- One that was attached again with other bounds may have taken over held rows.
        pg_get_expr((SELECT relpartbound FROM pg_class WHERE oid = b.relation), 0) AS clause,
        replace(replace(format('FOR VALUES FROM (%L) TO (%L)', lower_bound, upper_bound),
                        '''-infinity''', 'MINVALUE'), '''infinity''', 'MAXVALUE') AS in_utc
        WHERE b.state <> 'retired' AND b.family IN (SELECT name FROM families)
    ) roots
    UNION
    SELECT below.relation, t.role FROM tree t, LATERAL (
        SELECT inhrelid FROM pg_inherits WHERE (SELECT relkind = 'p' OR relhassubclass FROM pg_class WHERE oid = t.relation) AND inhparent = t.relation
        UNION ALL
        -- What a companion that is a view reads.
        SELECT d.refobjid FROM pg_rewrite r JOIN pg_depend d ON d.classid = 'pg_rewrite'::regclass AND d.objid = r.oid
        WHERE r.ev_class = t.relation AND r.ev_type = '1' AND d.refclassid = 'pg_class'::regclass
    ) below (relation)
), tables AS (
    SELECT relation, bool_or(role = 'swept') AS swept,
           bool_or(role = 'held') OR bool_or(role = 'doubtful') AND NOT bool_or(role = 'free') AS held
    FROM tree WHERE relation IS NOT NULL GROUP BY relation
)
SELECT CASE WHEN EXISTS (SELECT 1 FROM pgretire.holds WHERE family IS NULL) THEN '{}'
            WHEN EXISTS (SELECT 1 FROM pgretire.holds) THEN ARRAY(SELECT relation FROM tables WHERE swept AND NOT held)
       END AS free,
       CASE WHEN EXISTS (SELECT 1 FROM pgretire.holds) THEN ARRAY(SELECT relation FROM tables WHERE held)
            ELSE '{}' END AS held,
       (SELECT coalesce(sum(pg_stat_get_xact_tuples_deleted(relation)), 0)::bigint FROM tree WHERE role = 'updated') AS deleted_from_updated,
       (SELECT coalesce(sum(pg_stat_get_xact_tuples_deleted(relation) + pg_stat_get_xact_tuples_updated(relation)), 0)::bigint
        FROM tree WHERE role = 'emptied') AS changed_in_emptied
