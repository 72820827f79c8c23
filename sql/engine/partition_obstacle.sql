-- What stops a new partition of the table $1 that is laid out like the partition $2. This locks nothing.
WITH RECURSIVE tree (oid) AS (
    SELECT $2::oid WHERE $2::oid <> $1::oid
    UNION ALL
    SELECT inhrelid FROM tree JOIN pg_inherits ON inhparent = tree.oid
)
SELECT
    -- Ranges inside a range are almost always times themselves, which a copy would not cover.
    EXISTS (SELECT 1 FROM tree JOIN pg_class USING (oid) LEFT JOIN pg_partitioned_table ON partrelid = oid
            WHERE relkind = 'f' OR partstrat = 'r') AS uncopyable,
    NOT pg_has_role(parent.relowner, 'USAGE') AS unowned,
    model.relnamespace::regnamespace::text AS schema,
    CASE WHEN NOT has_schema_privilege(model.relnamespace, 'CREATE') THEN quote_ident(current_user)
         -- A table is given only to a role that could have created it.
         WHEN NOT has_schema_privilege(parent.relowner, model.relnamespace, 'CREATE')
          AND NOT current_setting('is_superuser')::boolean THEN parent.relowner::regrole::text
    END AS lacks_create
FROM pg_class parent, pg_class model WHERE parent.oid = $1 AND model.oid = $2
