-- The statements that move what belongs to the table $1 to the table that takes its name, once $1 is called $2. That is
-- a new parent, or for an undo the partition $3. Indexes are not among them. The phases are:
--   lock    before the table's own lock, in the order in which a query takes them
--   strip   while $1 has the name
--   base    when the other table has the name, and the two are apart
--   dress   when it has its rows and indexes too
WITH source AS (
    SELECT *, format('%s.%I', relnamespace::regnamespace, relname) AS name, relkind = 'r' AS forward FROM pg_class WHERE oid = $1
), columns AS (
    SELECT * FROM pg_attribute WHERE attrelid = $1 AND attnum > 0 AND NOT attisdropped
), views AS (
    SELECT v.*, format('%s.%I', relnamespace::regnamespace, relname) AS name FROM pg_class v
    WHERE relkind = 'v' AND oid IN (
        SELECT ev_class FROM pg_depend JOIN pg_rewrite r ON r.oid = objid
        WHERE classid = 'pg_rewrite'::regclass AND refclassid = 'pg_class'::regclass AND refobjid = $1)
), sequences AS (
    SELECT s.*, q.*, attname, attidentity, deptype = 'i' AS is_identity,
           format('%s.%I', relnamespace::regnamespace, relname) AS name, 'pgretire_sequence_' || s.oid AS aside
    FROM pg_depend JOIN pg_class s ON s.oid = objid JOIN pg_sequence q ON seqrelid = s.oid JOIN columns ON attnum = refobjsubid
    WHERE classid = 'pg_class'::regclass AND refclassid = 'pg_class'::regclass AND refobjid = $1 AND deptype IN ('a', 'i')
), triggers AS (
    SELECT * FROM pg_trigger WHERE tgrelid = $1 AND NOT tgisinternal
), statistics AS (
    SELECT *, format('%s.%I', stxnamespace::regnamespace, stxname) AS name FROM pg_statistic_ext WHERE stxrelid = $1
), publications AS (
    -- Through JSON, since PostgreSQL 14 has neither column lists nor row filters.
    SELECT p.*, r.oid IS NOT NULL AS lists_it, to_jsonb(t) ->> 'rowfilter' AS row_filter,
           (SELECT string_agg(quote_ident(attname), ', ' ORDER BY attnum) FROM columns
            WHERE attnum::text IN (SELECT jsonb_array_elements_text(nullif(to_jsonb(r) -> 'prattrs', 'null')))) AS column_list
    FROM source CROSS JOIN pg_publication p
    LEFT JOIN pg_publication_rel r ON r.prpubid = p.oid AND r.prrelid = source.oid
    LEFT JOIN pg_publication_tables t ON t.pubname = p.pubname AND format('%I.%I', schemaname, tablename) = source.name
    WHERE r.oid IS NOT NULL OR t.pubname IS NOT NULL
), secured AS (
    SELECT oid, name, relowner, coalesce(relacl, acldefault('r', relowner)) AS acl, 'TABLE' AS kind FROM source
    UNION ALL
    SELECT oid, name, relowner, coalesce(relacl, acldefault('s', relowner)), 'SEQUENCE' FROM sequences WHERE is_identity
), grants AS (
    SELECT *, CASE grantee WHEN 0 THEN 'PUBLIC' ELSE grantee::regrole::text END AS role FROM (
        SELECT oid, name, kind, relowner, NULL::name AS attname, entry.* FROM secured, aclexplode(acl) entry
        UNION ALL
        SELECT oid, name, 'TABLE', relowner, attname, entry.* FROM source, columns, aclexplode(attacl) entry
    ) entries
), strangers AS (
    -- Whoever may have rights on the other table already, by default privileges or as on a partition.
    SELECT string_agg(DISTINCT ', ' || grantee::regrole::text, '') AS roles FROM (
        SELECT defaclacl FROM pg_default_acl
        UNION ALL SELECT relacl FROM pg_class WHERE oid = $3
        UNION ALL SELECT attacl FROM pg_attribute WHERE attrelid = $3
    ) lists (acl), aclexplode(acl) WHERE grantee <> 0
), comments (object, text) AS (
    SELECT 'TABLE ' || name, obj_description(oid, 'pg_class') FROM source
    UNION ALL SELECT format('COLUMN %s.%I', name, attname), col_description($1, attnum) FROM source, columns WHERE NOT forward
    UNION ALL SELECT 'SEQUENCE ' || name, obj_description(oid, 'pg_class') FROM sequences WHERE is_identity
    UNION ALL SELECT 'STATISTICS ' || name, obj_description(oid, 'pg_statistic_ext') FROM statistics
    UNION ALL SELECT format('INDEX %s.%I', relnamespace::regnamespace, relname), obj_description(oid, 'pg_class')
              FROM pg_index JOIN pg_class ON oid = indexrelid WHERE indrelid = $1 AND relname !~ '^pgretire_wide_'
    UNION ALL SELECT format('CONSTRAINT %I ON %s', conname, name), obj_description(k.oid, 'pg_constraint')
              FROM source, pg_constraint k WHERE conrelid = $1
    UNION ALL SELECT format('TRIGGER %I ON %s', tgname, name), obj_description(t.oid, 'pg_trigger') FROM source, triggers t
    UNION ALL SELECT format('POLICY %I ON %s', polname, name), obj_description(p.oid, 'pg_policy')
              FROM source, pg_policy p WHERE polrelid = $1
)
SELECT phase, statement, moves FROM source, LATERAL (
    -- LOCK would take every table that the view reads. A newer view may read an older one.
    SELECT 'lock', -oid::bigint, format('ALTER VIEW %s OWNER TO %s', name, relowner::regrole), NULL FROM views

    UNION ALL SELECT 'strip', 1, format('ALTER PUBLICATION %I DROP TABLE %s', pubname, source.name), NULL FROM publications WHERE lists_it
    UNION ALL SELECT 'strip', 2, format('DROP TRIGGER %I ON %s', tgname, source.name), NULL FROM triggers
    UNION ALL SELECT 'strip', 3, format('DROP POLICY %I ON %s', polname, polrelid::regclass), NULL FROM pg_policy WHERE polrelid IN ($1, $3)
    UNION ALL SELECT 'strip', 4, format('REVOKE ALL ON %s FROM %s', source.name, string_agg(DISTINCT role, ', ')), NULL
              FROM grants WHERE oid = $1 AND grantee <> relowner HAVING count(*) > 0
    UNION ALL SELECT 'strip', 5, format('COMMENT ON TABLE %s IS NULL', source.name), NULL
    UNION ALL SELECT 'strip', 6, format('ALTER SEQUENCE %s RENAME TO %I', name, aside), NULL FROM sequences WHERE is_identity
    -- The planner reads a partition's own statistics, so the old table keeps a copy.
    UNION ALL SELECT 'strip', 7, format('ALTER STATISTICS %s RENAME TO %I', name, 'pgretire_statistics_' || oid), NULL FROM statistics
    UNION ALL SELECT 'strip', 7, format('DROP STATISTICS %s.%I', stxnamespace::regnamespace, stxname), NULL
              FROM pg_statistic_ext WHERE stxrelid = $3 AND stxname ~ '^pgretire_statistics_'

    UNION ALL SELECT 'base', 1, format('ALTER TABLE %s OWNER TO %s', source.name, source.relowner::regrole), 'the owner ' || source.relowner::regrole
    -- The attach takes the old table's own as proof, and scans nothing.
    UNION ALL SELECT 'base', 2, format('ALTER TABLE %s ADD CONSTRAINT %I %s', source.name, conname, pg_get_constraintdef(oid)),
                     format('the constraint %I', conname)
              FROM pg_constraint
              WHERE source.forward AND conrelid = $1 AND contype IN ('c', 'f') AND conparentid = 0 AND conname <> 'pgretire_convert_bound'
    UNION ALL SELECT 'base', 3, format('ALTER SEQUENCE %s OWNED BY %s.%I', name, source.name, attname), 'the sequence ' || name
              FROM sequences WHERE NOT is_identity
    -- No statement hands an identity to another table, so its sequence is made again.
    UNION ALL SELECT 'base', 4, format(
                  'ALTER TABLE %1$s ALTER %2$I ADD GENERATED %3$s AS IDENTITY (SEQUENCE NAME %4$s START %5$s INCREMENT %6$s '
                  'MINVALUE %7$s MAXVALUE %8$s CACHE %9$s %10$s); SELECT setval(%4$L, last_value, is_called) FROM %11$s.%12$I; '
                  'ALTER TABLE %13$s ALTER %2$I DROP IDENTITY',
                  source.name, attname, CASE attidentity WHEN 'a' THEN 'ALWAYS' ELSE 'BY DEFAULT' END, name, seqstart, seqincrement,
                  seqmin, seqmax, seqcache, CASE WHEN seqcycle THEN 'CYCLE' END, relnamespace::regnamespace, aside, $2::text),
                     format('the identity of %I', attname)
              FROM sequences WHERE is_identity
    UNION ALL SELECT 'base', 5, format('ALTER TABLE %s ALTER %I SET STATISTICS %s', source.name, attname, attstattarget), NULL
              FROM columns WHERE attstattarget >= 0
    UNION ALL SELECT 'base', 5, format('ALTER TABLE %s ALTER %I SET (%I = %L)', source.name, attname, option_name, option_value), NULL
              FROM columns, pg_options_to_table(attoptions)
    UNION ALL SELECT 'base', 6, format('ALTER TABLE %s ALTER %I SET DEFAULT %s', source.name, attname, pg_get_expr(adbin, adrelid)), NULL
              FROM columns JOIN pg_attrdef ON adrelid = attrelid AND adnum = attnum WHERE NOT source.forward AND attgenerated = ''

    UNION ALL SELECT 'dress', 1, pg_get_triggerdef(oid), format('the trigger %I', tgname) FROM triggers
    UNION ALL SELECT 'dress', 2, format('ALTER TABLE %s %s TRIGGER %I', source.name,
                     CASE tgenabled WHEN 'D' THEN 'DISABLE' WHEN 'R' THEN 'ENABLE REPLICA' ELSE 'ENABLE ALWAYS' END, tgname), NULL
              FROM triggers WHERE tgenabled <> 'O'
    UNION ALL SELECT 'dress', 3, format('CREATE OR REPLACE VIEW %s %s AS %s', name,
                     (SELECT 'WITH (' || string_agg(format('%I = %L', option_name, option_value), ', ') || ')' FROM pg_options_to_table(reloptions)),
                     rtrim(pg_get_viewdef(oid), ';')), 'the view ' || name
              FROM views
    UNION ALL SELECT 'dress', 4, format('CREATE POLICY %I ON %s AS %s FOR %s TO %s', policyname, source.name, permissive, cmd,
                                        (SELECT string_agg(quote_ident(role), ', ') FROM unnest(roles) AS role))
                                 || concat(' USING (' || qual || ')', ' WITH CHECK (' || with_check || ')'), format('the policy %I', policyname)
              FROM pg_policies WHERE tablename = source.relname AND format('%I.%I', schemaname, tablename) = source.name
    UNION ALL SELECT 'dress', 5, format('ALTER TABLE %s ENABLE ROW LEVEL SECURITY', source.name), 'row security' WHERE source.relrowsecurity
    UNION ALL SELECT 'dress', 5, format('ALTER TABLE %s FORCE ROW LEVEL SECURITY', source.name), NULL WHERE source.relforcerowsecurity
    UNION ALL SELECT 'dress', 6, format('ALTER TABLE %s REPLICA IDENTITY %s', source.name, identity), 'the replica identity'
              FROM (SELECT CASE source.relreplident WHEN 'f' THEN 'FULL' WHEN 'n' THEN 'NOTHING' WHEN 'i' THEN coalesce((
                        SELECT format('USING INDEX %I', relname) FROM pg_index JOIN pg_class ON oid = indexrelid
                        WHERE indrelid = $1 AND indisreplident), 'NOTHING') END) chosen (identity)
              WHERE identity IS NOT NULL
    UNION ALL SELECT 'dress', 7, format('%s; ALTER STATISTICS %s OWNER TO %s', pg_get_statisticsobjdef(oid), name, stxowner::regrole)
                                 || CASE WHEN stxstattarget >= 0 THEN format('; ALTER STATISTICS %s SET STATISTICS %s', name, stxstattarget) ELSE '' END,
                     'the statistics ' || name
              FROM statistics
    UNION ALL SELECT 'dress', 8, format('ALTER PUBLICATION %I SET (publish_via_partition_root = true)', pubname), NULL
              FROM publications WHERE source.forward AND NOT pubviaroot
    UNION ALL SELECT 'dress', 9, format('ALTER PUBLICATION %I ADD TABLE %s %s %s', pubname, source.name, '(' || column_list || ')',
                                        'WHERE (' || row_filter || ')'), format('the publication %I', pubname)
              FROM publications WHERE lists_it
    -- A running sender of PostgreSQL 14 notices an attach or a detach only when some publication changes.
    UNION ALL SELECT 'dress', 9, 'CREATE PUBLICATION pgretire_convert; DROP PUBLICATION pgretire_convert', NULL
              WHERE current_setting('server_version_num')::integer < 150000 AND EXISTS (SELECT 1 FROM publications WHERE puballtables)
    UNION ALL SELECT 'dress', 10, format('COMMENT ON %s IS %L', object, text), 'comments' FROM comments WHERE text IS NOT NULL
    UNION ALL SELECT 'dress', 11, format('REVOKE ALL ON %s %s FROM PUBLIC, %s%s CASCADE', kind, name, relowner::regrole, roles), NULL
              FROM secured, strangers
    UNION ALL SELECT 'dress', 12, format('GRANT %s ON %s %s TO %s %s',
                                         string_agg(concat(privilege_type, ' (' || quote_ident(attname) || ')'), ', '), kind, name, role,
                                         CASE WHEN is_grantable THEN 'WITH GRANT OPTION' END),
                     CASE WHEN bool_and(grantee <> relowner) THEN 'the grants to ' || role END
              FROM grants GROUP BY kind, name, role, is_grantable
) AS statements (phase, position, statement, moves)
ORDER BY position, statement
