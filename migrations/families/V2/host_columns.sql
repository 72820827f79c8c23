-- Columns that the service adds to the built-in tables.

-- Those of `requests` that can be written to `target`, each after a comma. One that the archive lacks would be
-- lost by archiving, so that is refused.
CREATE FUNCTION batch.carried_columns(target regclass) RETURNS text
LANGUAGE plpgsql STABLE AS $$
DECLARE
    added record;
    list text := '';
BEGIN
    FOR added IN
        SELECT live.attname, archived.attname IS NOT NULL AS is_archived,
               CASE WHEN target = live.attrelid THEN live.attgenerated
                    ELSE coalesce(archived.attgenerated, live.attgenerated) END <> '' AS is_generated
        FROM pg_catalog.pg_attribute live
        LEFT JOIN pg_catalog.pg_attribute archived
               ON archived.attrelid = 'batch.batch_requests_archive'::regclass AND archived.attname = live.attname
        WHERE live.attrelid = 'batch.requests'::regclass AND live.attnum > 0 AND NOT live.attisdropped
          AND live.attname NOT IN ('batch_id', 'line', 'succeeded', 'result', 'archive_bucket',
                                   'lease_id', 'lease_expires_at', 'lease_count')
    LOOP
        CONTINUE WHEN added.is_generated;
        IF added.is_archived THEN
            list := list || ', ' || quote_ident(added.attname);
        ELSIF target <> 'batch.requests'::regclass THEN
            RAISE 'archiving would lose the column % of requests; add it to % too', quote_ident(added.attname), target
                USING ERRCODE = 'undefined_column', CONSTRAINT = 'pgretire_column_not_archived';
        END IF;
    END LOOP;
    RETURN list;
END $$;

-- Every function names columns by their table, so a bare name is a variable, whatever columns are added.
DO $$
DECLARE
    name text;
    start text := 'AS $' || 'function$' || chr(10);
BEGIN
    FOREACH name IN ARRAY ARRAY[
        'batch.read_file', 'batch.read_batch', 'batch.read_lines', 'batch.read_results', 'batch.lock_counts',
        'batch.release_objects', 'batch.finalize_batches', 'batch.finalize_files'
    ] LOOP
        EXECUTE replace(pg_get_functiondef(name::regproc), start, start || '#variable_conflict use_variable' || chr(10));
    END LOOP;
END $$;
