-- What keeps the table $1 from being partitioned by the column $2, or for an undo from being replaced by its partition
-- $3. The indexes $4 gain or lose that column. Whatever depends on the table and is not known to follow it is here.
WITH source AS (
    SELECT *, relkind = 'r' AS forward, format('%s.%I', relnamespace::regnamespace, relname) AS name FROM pg_class WHERE oid = $1
), partitions AS (
    SELECT c.* FROM pg_partition_tree($1::oid) JOIN pg_class c ON c.oid = relid WHERE c.oid <> $1
), leaving AS (
    SELECT oid, reltype FROM source UNION ALL SELECT oid, reltype FROM partitions WHERE oid <> $3
), targets (class, oid) AS (
    SELECT 'pg_class'::regclass, oid FROM leaving
    UNION ALL
    SELECT 'pg_type'::regclass, unnest(ARRAY[t.oid, t.typarray]) FROM leaving JOIN pg_type t ON t.oid = reltype
    UNION ALL
    -- An identity's sequence is made again.
    SELECT classid, objid FROM pg_depend JOIN pg_sequence ON seqrelid = objid
    WHERE classid = 'pg_class'::regclass AND refclassid = 'pg_class'::regclass AND refobjid = $1 AND deptype = 'i'
), dependents AS (
    SELECT d.*, v.oid AS view, v.relkind AS view_kind
    FROM targets JOIN pg_depend d ON d.refclassid = class AND d.refobjid = targets.oid AND d.deptype <> 'i'
    LEFT JOIN pg_rewrite r ON d.classid = 'pg_rewrite'::regclass AND r.oid = d.objid AND r.rulename = '_RETURN'
    LEFT JOIN pg_class v ON v.oid = r.ev_class
), strangers AS (
    SELECT DISTINCT classid, objid, objsubid, view, view_kind FROM dependents
    WHERE (CASE classid
        WHEN 'pg_class'::regclass THEN refclassid = classid AND deptype IN ('a', 'S') OR objid IN (SELECT oid FROM leaving)
        WHEN 'pg_attrdef'::regclass THEN (SELECT adrelid = refobjid FROM pg_attrdef WHERE oid = objid)
        WHEN 'pg_constraint'::regclass THEN (SELECT conrelid = refobjid AND confrelid <> refobjid FROM pg_constraint WHERE oid = objid)
        WHEN 'pg_trigger'::regclass THEN (SELECT tgrelid = refobjid AND (tgconstraint <> 0 OR tgparentid <> 0 OR NOT tgisinternal)
                                          FROM pg_trigger WHERE oid = objid)
        WHEN 'pg_policy'::regclass THEN (SELECT polrelid = refobjid FROM pg_policy WHERE oid = objid)
        WHEN 'pg_statistic_ext'::regclass THEN true
        WHEN 'pg_publication_rel'::regclass THEN refobjid = $1
        WHEN 'pg_rewrite'::regclass THEN refobjid = $1 AND (SELECT relkind = 'v' AND relpersistence <> 't' FROM pg_class WHERE oid = view)
    END) IS NOT TRUE
), publications AS (
    SELECT p.*, r.oid IS NOT NULL AS lists_it, nullif(to_jsonb(r) -> 'prattrs', 'null') AS column_list
    FROM source CROSS JOIN pg_publication p LEFT JOIN pg_publication_rel r ON r.prpubid = p.oid AND r.prrelid = source.oid
    WHERE r.oid IS NOT NULL OR EXISTS (
        SELECT 1 FROM pg_publication_tables t WHERE t.pubname = p.pubname AND format('%I.%I', schemaname, tablename) = source.name)
), owned (object, owner, schema) AS (
    SELECT 'the table ' || name, relowner, relnamespace FROM source
    UNION SELECT 'the view ' || oid::regclass, relowner, relnamespace FROM pg_class
          WHERE relkind = 'v' AND relpersistence <> 't' AND oid IN (SELECT view FROM dependents)
    UNION SELECT format('the statistics %I', stxname), stxowner, stxnamespace FROM pg_statistic_ext WHERE stxrelid = $1
    UNION SELECT format('the publication %I', pubname), pubowner, NULL FROM publications WHERE lists_it OR NOT pubviaroot
), time_column AS (
    SELECT * FROM pg_attribute WHERE attrelid = $1 AND attname::text = $2
)
SELECT DISTINCT found, remedy FROM source, LATERAL (
    SELECT CASE WHEN view IS NULL THEN pg_describe_object(classid, objid, objsubid) ELSE pg_describe_object('pg_class'::regclass, view, 0) END
           || ' depends on the table and cannot follow it',
           CASE WHEN k.oid IS NULL THEN 'drop it, and create it again afterwards'
                WHEN (SELECT attnum FROM time_column) = ANY (k.confkey) THEN 'drop this foreign key, and add it again afterwards'
                ELSE format('a foreign key to a partitioned table must include %I: drop it, or replace it afterwards with one that does', $2) END
    FROM strangers LEFT JOIN pg_constraint k ON classid = 'pg_constraint'::regclass AND k.oid = objid AND k.contype = 'f'

    UNION ALL SELECT format('this role does not own %s', object), format('run as a member of the role %s', owner::regrole)
              FROM owned WHERE NOT pg_has_role(owner, 'USAGE')
    UNION ALL SELECT format('the role %s may not create objects in the schema %s', role, schema::regnamespace),
                     format('GRANT CREATE ON SCHEMA %s TO %s', schema::regnamespace, role)
              FROM owned, unnest(ARRAY[quote_ident(current_user)::regrole, CASE WHEN object LIKE 'the table%' THEN owner::regrole END]) AS role
              WHERE NOT has_schema_privilege(role::oid, schema, 'CREATE')
    UNION ALL SELECT format('this role may not run %s, which the trigger %I calls', tgfoid::regproc, tgname), 'grant it EXECUTE on that function'
              FROM pg_trigger WHERE tgrelid = $1 AND NOT tgisinternal AND NOT has_function_privilege(tgfoid, 'EXECUTE')
    UNION ALL SELECT format('this role may not reference %s, as the foreign key %I does', confrelid::regclass, conname), 'grant it REFERENCES on that table'
              FROM pg_constraint, unnest(confkey) AS referenced
              WHERE source.forward AND conrelid = $1 AND conparentid = 0 AND NOT has_column_privilege(confrelid, referenced, 'REFERENCES')
    UNION ALL SELECT format('the role %s has passed on its rights on the table, and only that role could do so again', grantor::regrole),
                     'revoke those grants as that role, and make them as the owner'
              FROM (SELECT source.relacl UNION ALL SELECT attacl FROM pg_attribute WHERE attrelid = $1) lists (acl), aclexplode(acl)
              WHERE grantor <> source.relowner

    UNION ALL SELECT 'the table is unlogged or temporary, which a partitioned table cannot be', 'ALTER TABLE ... SET LOGGED'
              WHERE source.relpersistence <> 'p'
    UNION ALL SELECT 'the table is a typed table', 'ALTER TABLE ... NOT OF' WHERE source.reloftype <> 0
    UNION ALL SELECT 'the table is a partition of another', 'detach it first' WHERE source.relispartition
    UNION ALL SELECT format('%s inherits from %s', inhrelid::regclass, inhparent::regclass), 'end that with ALTER TABLE ... NO INHERIT'
              FROM pg_inherits WHERE source.forward AND $1 IN (inhrelid, inhparent)
    UNION ALL SELECT format('the table belongs to %s', pg_describe_object(refclassid, refobjid, 0)), 'take it out with ALTER EXTENSION ... DROP TABLE'
              FROM pg_depend WHERE classid = 'pg_class'::regclass AND objid = $1 AND deptype = 'e'
    UNION ALL SELECT 'the table has a security label', 'remove it, and set it again afterwards'
              FROM pg_seclabel WHERE classoid = 'pg_class'::regclass AND objoid = $1
    UNION ALL SELECT 'a subscription writes to the table, and would silently skip the one that takes its name',
                     'take the table out of the subscription while its publisher is quiet, and add it again afterwards with copy_data = false'
              FROM pg_subscription_rel WHERE srrelid = $1
    UNION ALL SELECT format('%I is a generated column, by which PostgreSQL cannot partition', attname), 'set `column` to the one that it is made from'
              FROM time_column WHERE attgenerated <> ''

    UNION ALL SELECT format('the index %s is invalid', indexrelid::regclass), 'drop it, or REINDEX it'
              FROM pg_index JOIN pg_class c ON c.oid = indexrelid WHERE indrelid = $1 AND NOT indisvalid AND c.relname !~ '^pgretire_wide_'
    UNION ALL SELECT format('%s is an exclusion constraint, which cannot be attached to a parent without a rebuild', indexrelid::regclass), 'drop it'
              FROM pg_index WHERE indrelid = $1 AND indisexclusion
    UNION ALL SELECT format('the key %s is deferrable, and an index that is built concurrently is not', indexrelid::regclass),
                     format('replace it with a key that has %I', $2)
              FROM pg_index WHERE indexrelid = ANY ($4) AND NOT indimmediate
    UNION ALL SELECT format('the view %s groups by the primary key, which gains %I', ev_class::regclass, $2),
                     'name all of its ungrouped columns in GROUP BY'
              FROM pg_constraint k JOIN pg_depend ON refclassid = 'pg_constraint'::regclass AND refobjid = k.oid
              JOIN pg_rewrite r ON classid = 'pg_rewrite'::regclass AND r.oid = objid
              WHERE source.forward AND k.conrelid = $1 AND k.conindid = ANY ($4)
    UNION ALL SELECT format('the view %s reads the table with ONLY, and a parent has no rows of its own', view::regclass), 'leave out ONLY'
              FROM (SELECT DISTINCT view FROM dependents WHERE view_kind = 'v') views
              WHERE source.forward AND strpos(translate(pg_get_viewdef(view), E'\n;,)', '    '),
                                              translate(format('ONLY %s ', $1::regclass), E'\n;,)', '    ')) > 0
    UNION ALL SELECT format('the constraint %I is NOT VALID, so the swap would have to read every row', conname),
                     format('ALTER TABLE %s VALIDATE CONSTRAINT %I', source.name, conname)
              FROM pg_constraint WHERE source.forward AND conrelid = $1 AND contype IN ('f', 'n') AND NOT convalidated AND conparentid = 0
                -- PostgreSQL 18 has keys that are not enforced.
                AND (to_jsonb(pg_constraint) -> 'conenforced') IS DISTINCT FROM 'false'
    UNION ALL SELECT format('the constraint %I is NO INHERIT, which a partitioned table cannot have', conname), 'replace it with an ordinary one'
              FROM pg_constraint WHERE conrelid = $1 AND contype IN ('c', 'n') AND connoinherit
    UNION ALL SELECT format('the row trigger %I has a transition table, which a partitioned table cannot have', tgname), 'make it FOR EACH STATEMENT'
              FROM pg_trigger WHERE tgrelid = $1 AND tgtype & 1 = 1 AND coalesce(tgoldtable, tgnewtable) IS NOT NULL

    UNION ALL SELECT format('the publication %I needs publish_via_partition_root, which would change how it sends %I.%I', p.pubname, min(schemaname), min(tablename)),
                     'set that yourself once its subscribers are ready, or give this table a publication of its own'
              FROM publications p JOIN pg_publication_tables t USING (pubname)
              JOIN pg_namespace n ON n.nspname = schemaname JOIN pg_class c ON c.relnamespace = n.oid AND c.relname = tablename
              WHERE source.forward AND NOT pubviaroot AND c.relispartition GROUP BY p.pubname
    UNION ALL SELECT format('the publication %I leaves out %I, which the replica identity gains, so updates would fail', pubname, $2),
                     'add that column to the publication and to its subscribers'
              FROM publications, time_column, pg_index
              WHERE source.forward AND (pubupdate OR pubdelete) AND attnum::text NOT IN (SELECT jsonb_array_elements_text(column_list))
                AND column_list IS NOT NULL AND indexrelid = ANY ($4) AND (indisreplident OR indisprimary AND source.relreplident = 'd')
    UNION ALL SELECT format('PostgreSQL 14 would go on sending the old table for the publication %I, until a publication is created', pubname),
                     'grant this role CREATE on the database'
              FROM publications WHERE puballtables AND current_setting('server_version_num')::integer < 150000
                AND NOT has_database_privilege(current_database(), 'CREATE')

    UNION ALL SELECT format('the publication %I sends partitions under their own names, and would send the plain table under another', pubname),
                     'set publish_via_partition_root first'
              FROM publications WHERE NOT source.forward AND NOT pubviaroot
    UNION ALL SELECT format('%s would see the later rows arrive a second time', pg_describe_object(class, object, 0)), 'drop it first'
              FROM (SELECT 'pg_trigger'::regclass, oid FROM pg_trigger WHERE tgrelid = $3 AND tgparentid = 0 AND NOT tgisinternal
                    UNION ALL SELECT 'pg_rewrite'::regclass, oid FROM pg_rewrite WHERE ev_class = $3
                    UNION ALL SELECT 'pg_publication_rel'::regclass, oid FROM pg_publication_rel WHERE prrelid = $3) own (class, object)
    UNION ALL SELECT format('this version of PostgreSQL would lose or damage the foreign key %I to a partitioned table', conname),
                     'drop that key, and add it again afterwards'
              FROM pg_constraint JOIN pg_class referenced ON referenced.oid = confrelid,
                   CAST(current_setting('server_version_num') AS integer) AS version
              WHERE NOT source.forward AND conrelid = $1 AND conparentid = 0 AND referenced.relkind = 'p'
                AND (version < 150009 OR version BETWEEN 160000 AND 160004 OR version = 170000)
    UNION ALL SELECT format('a detach of %s is pending, which hides its rows', inhrelid::regclass), 'finish it, and attach the table again'
              FROM pg_inherits WHERE inhparent = ANY (ARRAY(SELECT oid FROM leaving)) AND inhdetachpending
    UNION ALL SELECT format('%s is a foreign table, or a first partition that is partitioned or in another schema', oid::regclass),
                     'copy the rows into a new table instead'
              FROM partitions p WHERE p.relkind = 'f' OR p.oid = $3 AND (p.relkind <> 'r' OR p.relnamespace <> source.relnamespace)
) AS obstacles (found, remedy)
ORDER BY found
