-- The buckets $1 of the table $2, whose key is the column $4 or an expression, as the registry and the catalog show them at the time $3.
SELECT b.id, b.state, b.lower_bound, b.upper_bound, b.bound_clause, b.relation::oid AS oid,
       coalesce($3, statement_timestamp()) AS now,
       (SELECT max(version) FROM pgretire.pgretire_migrations) AS version,
       (SELECT relispopulated FROM pg_class WHERE oid = 'pgretire.dump_loaded'::regclass) AS loaded,
       greatest(n.keep_until, former.keep_until) AS keep_until,
       n.grace_until, n.grace_from IS NOT NULL AS grace_began, n.stage, n.approved, n.home_schema IS NOT NULL AS moved,
       n.trouble, n.trouble_kind, n.trouble_since,
       (n.rules || (SELECT rules FROM pgretire.families WHERE name = b.family))::text AS rules,
       coalesce((SELECT h.note FROM pgretire.holds h
        WHERE (h.family = b.family OR h.family IS NULL) AND h.lower_bound < b.upper_bound AND b.lower_bound < h.upper_bound
        ORDER BY h.id LIMIT 1), former.hold) AS hold,
       EXISTS (SELECT 1 FROM pgretire.holds) AS any_hold,
       b.table_schema, b.table_name, c.schema, c.name, c.has_parent, c.clause = b.bound_clause AS same_bounds,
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
CROSS JOIN LATERAL (
    SELECT max(keep_until) AS keep_until, min(note) AS hold FROM pgretire.carried_over(b.relation, b.family, b.lower_bound, b.upper_bound)
    WHERE n.stage IS NOT NULL OR EXISTS (SELECT 1 FROM pg_inherits WHERE inhrelid = b.relation AND inhparent::bigint = $2::oid::bigint)
) former
LEFT JOIN LATERAL (
    SELECT (SELECT nspname::text FROM pg_namespace WHERE oid = relnamespace) AS schema, relname::text AS name,
           EXISTS (SELECT 1 FROM pg_inherits WHERE inhrelid = b.relation) AS has_parent, pg_get_expr(relpartbound, 0) AS clause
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
