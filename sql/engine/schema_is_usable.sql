SELECT EXISTS (
    SELECT 1 FROM pg_namespace
    WHERE nspname = $1::text AND has_schema_privilege(oid, 'USAGE') AND has_schema_privilege(oid, 'CREATE'))
