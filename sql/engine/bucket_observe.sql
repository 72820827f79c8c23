-- The buckets $1 of the table $2, whose key is the column $4 or an expression, as the registry and the catalog show them at the time $3.
SELECT b.id, b.state, b.lower_bound, b.upper_bound, b.bound_clause, b.relation::oid AS oid,
       coalesce($3, statement_timestamp()) AS now,
       (SELECT max(version) FROM pgretire.pgretire_migrations) AS version,
       greatest(n.keep_until, former.keep_until) AS keep_until,
       n.grace_until, n.stage, n.approved, n.home_schema IS NOT NULL AS moved, n.trouble, n.trouble_kind, n.trouble_since,
       (n.rules || (SELECT rules FROM pgretire.families WHERE name = b.family))::text AS rules,
       coalesce((SELECT h.note FROM pgretire.holds h
        WHERE (h.family = b.family OR h.family IS NULL) AND h.lower_bound < b.upper_bound AND b.lower_bound < h.upper_bound
        ORDER BY h.id LIMIT 1), former.hold) AS hold,
       b.table_schema, b.table_name, c.schema, c.name, c.is_partition, c.clause = b.bound_clause AS same_bounds,
       i.pending, i.fingerprint, e.id AS export_id, e.key AS export_key, e.stamp AS export_stamp, e.rows AS export_rows,
       (SELECT oid FROM pg_constraint WHERE conrelid = b.relation AND contypid = 0 AND conname = 'pgretire_bucket_retiring') AS seal,
       -- LIKE copies these two constraints as validated ones.
       n.stage IS NOT NULL AND (b.relation = n.staged_oid OR EXISTS (
           SELECT 1 FROM pg_constraint WHERE conrelid = b.relation AND NOT convalidated
             AND conname IN ('pgretire_bucket_retiring', 'pgretire_detached') OFFSET 0
       )) AS staged,
       -- A concurrent detach leaves its bounds behind as a check on the key, and a plain one does not.
       n.stage = 'detaching' AND EXISTS (
           SELECT 1 FROM pg_constraint k JOIN pg_attribute a ON a.attrelid = k.conrelid AND a.attnum = ANY (k.conkey)
           WHERE k.conrelid = b.relation AND k.contype = 'c' AND k.convalidated AND a.attname = coalesce($4::text, a.attname)
             AND k.conname::text <> ALL (n.inherited) OFFSET 0
       ) AS bounds_check
FROM unnest($1::integer[]) WITH ORDINALITY AS wanted (id, position),
-- OFFSET 0 keeps each look-up on its index, whatever the statistics say.
LATERAL (SELECT * FROM pgretire.buckets WHERE id = wanted.id OFFSET 0) b
CROSS JOIN LATERAL (SELECT * FROM pgretire.bucket_notes WHERE bucket_id = b.id OFFSET 0) n
-- What other families promised and hold of the table and its partitions, before someone moved them here.
CROSS JOIN LATERAL (
    WITH RECURSIVE tree (oid) AS (
        SELECT b.relation::oid
        UNION ALL
        SELECT i.inhrelid FROM tree, LATERAL (SELECT inhrelid FROM pg_inherits WHERE inhparent = tree.oid OFFSET 0) i
    ), known (family, id, lower_bound, upper_bound) AS (
        SELECT o.family, o.id, o.lower_bound, o.upper_bound FROM tree, LATERAL (
            SELECT * FROM pgretire.buckets WHERE coalesce(relation::oid, last_oid) = tree.oid AND fate IS DISTINCT FROM 'dropped' OFFSET 0
        ) o
        -- After a restore a `last_oid` may be another table's, so the times must overlap too.
        WHERE o.state <> 'retired' OR o.lower_bound < b.upper_bound AND b.lower_bound < o.upper_bound
        UNION ALL
        -- A DEFAULT partition may have rows of any time.
        SELECT f.name, NULL, '-infinity', 'infinity' FROM pgretire.holds h,
            LATERAL (SELECT * FROM pgretire.families WHERE name = h.family OFFSET 0) f, jsonb_array_elements(f.default_partitions) stored
        WHERE pgretire.table_named(stored ->> 0, stored ->> 1)::oid IN (TABLE tree)
    )
    SELECT max((SELECT keep_until FROM pgretire.bucket_notes WHERE bucket_id = o.id)) AS keep_until,
           min((SELECT min(h.note) FROM pgretire.holds h
                WHERE h.family = o.family AND h.lower_bound < o.upper_bound AND o.lower_bound < h.upper_bound)) AS hold
    FROM known o
    -- A family inside the table is an obstacle, and is reported as one.
    WHERE o.family <> b.family AND NOT EXISTS (SELECT 1 FROM tree WHERE oid = (SELECT parent FROM pgretire.families WHERE name = o.family))
      AND EXISTS (SELECT 1 FROM pg_inherits WHERE inhrelid = b.relation AND inhparent::bigint = $2::oid::bigint
                  UNION ALL SELECT 1 WHERE n.stage IS NOT NULL)
) former
LEFT JOIN LATERAL (
    SELECT (SELECT nspname::text FROM pg_namespace WHERE oid = relnamespace) AS schema, relname::text AS name,
           relispartition AS is_partition, pg_get_expr(relpartbound, 0) AS clause
    FROM pg_class WHERE oid = b.relation OFFSET 0
) c ON true
LEFT JOIN LATERAL (
    SELECT inhdetachpending AS pending, hashoid(inhrelid) # hashtext(xmin::text) AS fingerprint
    FROM pg_inherits WHERE inhrelid = b.relation AND inhparent::bigint = $2::oid::bigint OFFSET 0
) i ON true
LEFT JOIN LATERAL (
    SELECT * FROM pgretire.exports
    WHERE bucket_id = b.id AND CASE WHEN state = 'verified' THEN contents = pgretire.contents_of(b.relation) END LIMIT 1
) e ON true
ORDER BY wanted.position
