-- A live bucket of one of the tables $1 that someone else has detached. pgretire's own have a stage and the name
-- that the registry has. The stage is read as JSON so that this works before `migrate`.
SELECT b.relation::text
FROM pgretire.families f JOIN pgretire.buckets b ON b.family = f.name JOIN pg_class c ON c.oid = b.relation
WHERE f.parent::oid = ANY ($1) AND b.state <> 'retired' AND NOT c.relispartition AND NOT EXISTS (
    SELECT 1 FROM pgretire.bucket_notes notes, pg_namespace n
    WHERE notes.bucket_id = b.id AND n.oid = c.relnamespace AND b.state = 'retiring'
      AND (b.table_schema, b.table_name) = (n.nspname, c.relname) AND to_jsonb(notes) -> 'stage' IS DISTINCT FROM 'null')
ORDER BY b.lower_bound LIMIT 1
