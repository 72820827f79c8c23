-- Whether the migrations' table $1 exists, and whether no dump is being loaded into its schema $2.
SELECT to_regclass($1) IS NOT NULL AS exists,
       coalesce((SELECT relispopulated FROM pg_catalog.pg_class WHERE oid = to_regclass($2 || '.dump_loaded')), true) AS loaded
