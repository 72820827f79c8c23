-- The registrations that contradict "the family $1 is the table $2", or whose table contains that one.
SELECT name, parent::text, name <> $1 AND parent <> $2::oid AS around FROM pgretire.families f
WHERE (name <> $1 AND parent IN (SELECT relid FROM pg_partition_ancestors($2::oid)))
   OR (name = $1 AND parent <> $2::oid
       AND EXISTS (SELECT 1 FROM pg_class WHERE oid = f.parent AND relkind = 'p'))
