-- The statements that give the new table $3 what LIKE does not copy from the parent $1, and what the
-- partition $2 has of its own. With no partition to copy, $2 is the parent. Those that are `last` lock
-- other tables, or would hide rows from the attach.
WITH parent AS (SELECT * FROM pg_class WHERE oid = $1),
model AS (SELECT * FROM pg_class WHERE oid = $2 AND oid <> $1),
-- Row security on a table above hides rows as the parent's own does.
above AS (SELECT c.* FROM pg_partition_ancestors($1::oid::regclass) JOIN pg_class c ON c.oid = relid),
grants AS (
    SELECT NULL::name AS attname, acl.* FROM model, aclexplode(relacl) acl
    UNION ALL
    SELECT attname, acl.* FROM model JOIN pg_attribute ON attrelid = model.oid AND NOT attisdropped, aclexplode(attacl) acl
)
SELECT statement, position >= 8 AS last FROM (
    -- The attach matches no exclusion index with the parent's, and would build a second one.
    SELECT 0, format('ALTER TABLE %s DROP CONSTRAINT %I', $3::text, conname)
    FROM pg_constraint JOIN pg_index ON indexrelid = conindid AND indrelid = conrelid
    WHERE conrelid = $3::text::regclass AND indisexclusion
    UNION ALL
    SELECT 1, format('ALTER TABLE %s OWNER TO %I', $3::text, pg_get_userbyid(relowner))
    FROM parent WHERE pg_get_userbyid(relowner) <> current_user
    UNION ALL
    SELECT 2, format('ALTER TABLE %s SET (%s%I = %L)', $3, prefix, option_name, option_value)
    FROM model, LATERAL (VALUES ('', model.reloptions), ('toast.', (SELECT reloptions FROM pg_class WHERE oid = model.reltoastrelid)))
        AS options (prefix, list), pg_options_to_table(list)
    UNION ALL
    -- A check constraint, or a key to another table's partition, is about the old range.
    SELECT DISTINCT CASE k.contype WHEN 'f' THEN 8 ELSE 3 END, format('ALTER TABLE %s ADD %s', $3, pg_get_constraintdef(k.oid))
    FROM model JOIN pg_constraint k ON k.conrelid = model.oid
    WHERE k.conparentid = 0 AND CASE k.contype
        WHEN 'f' THEN NOT (SELECT relispartition FROM pg_class WHERE oid = k.confrelid)
        ELSE k.contype IN ('p', 'u', 'x') AND NOT (SELECT relispartition FROM pg_class WHERE oid = k.conindid) END
      AND NOT EXISTS (SELECT 1 FROM pg_constraint WHERE conrelid = $1 AND pg_get_constraintdef(oid) = pg_get_constraintdef(k.oid))
    UNION ALL
    SELECT 4, format('CREATE %sINDEX ON %s%s', CASE WHEN i.indisunique THEN 'UNIQUE ' END, $3,
                     substr(definition, strpos(definition, own_name) + length(own_name)))
    FROM model JOIN pg_index i ON i.indrelid = model.oid JOIN pg_class c ON c.oid = i.indexrelid,
         pg_get_indexdef(i.indexrelid) AS definition,
         format(' %s.%I', model.relnamespace::regnamespace, model.relname) AS own_name
    WHERE i.indisvalid AND NOT c.relispartition
      AND NOT EXISTS (SELECT 1 FROM pg_constraint WHERE conrelid = model.oid AND conindid = i.indexrelid AND contype <> 'f')
    UNION ALL
    -- Policies bind only queries on their own table. Without any, row security shows a direct reader nothing.
    SELECT 9, format('ALTER TABLE %s ENABLE ROW LEVEL SECURITY', $3)
    WHERE EXISTS (SELECT 1 FROM above WHERE relrowsecurity) OR (SELECT relrowsecurity FROM model)
    UNION ALL
    SELECT 9, format('ALTER TABLE %s FORCE ROW LEVEL SECURITY', $3)
    WHERE EXISTS (SELECT 1 FROM above WHERE relforcerowsecurity) OR (SELECT relforcerowsecurity FROM model)
    UNION ALL
    SELECT 6, format('CREATE POLICY %I ON %s AS %s FOR %s TO %s', p.policyname, $3, p.permissive, p.cmd,
                     (SELECT string_agg(quote_ident(role), ', ') FROM unnest(p.roles) AS role))
              || concat(' USING (' || p.qual || ')', ' WITH CHECK (' || p.with_check || ')')
    FROM model JOIN pg_namespace n ON n.oid = model.relnamespace
    JOIN pg_policies p ON p.schemaname = n.nspname AND p.tablename = model.relname
    WHERE NOT EXISTS (SELECT 1 FROM above WHERE relrowsecurity)
    UNION ALL
    -- Default privileges must not open the rows to a role that the parent shuts out. The model's own grants follow.
    SELECT 6, format('REVOKE %s ON %s FROM %s', privilege_type, $3, CASE grantee WHEN 0 THEN 'PUBLIC' ELSE grantee::regrole::text END)
    FROM parent, pg_class fresh, aclexplode(fresh.relacl) given
    WHERE fresh.oid = $3::text::regclass AND grantee NOT IN (fresh.relowner, parent.relowner)
      AND NOT EXISTS (SELECT 1 FROM aclexplode(parent.relacl) own
                      WHERE own.grantee IN (0, given.grantee) AND own.privilege_type = given.privilege_type)
    UNION ALL
    SELECT 7, format('GRANT %s %s ON %s TO %s %s', privilege_type, '(' || quote_ident(attname) || ')', $3,
                     CASE grantee WHEN 0 THEN 'PUBLIC' ELSE grantee::regrole::text END,
                     CASE WHEN is_grantable THEN 'WITH GRANT OPTION' END)
    FROM grants, model WHERE grantee <> model.relowner
    UNION ALL
    SELECT 5, format('COMMENT ON %s IS %L', CASE objsubid WHEN 0 THEN 'TABLE ' || $3 ELSE format('COLUMN %s.%I', $3, attname) END, description)
    FROM model JOIN pg_description ON objoid = model.oid AND classoid = 'pg_class'::regclass
    LEFT JOIN pg_attribute ON attrelid = objoid AND attnum = objsubid
    UNION ALL
    SELECT 5, format('ALTER TABLE %s ALTER %I SET STATISTICS %s', $3, attname, attstattarget)
    FROM model JOIN pg_attribute ON attrelid = model.oid AND attnum > 0 AND NOT attisdropped AND attstattarget >= 0
) AS statements (position, statement)
ORDER BY position
