-- A registered family that has one of the tables $1, also as a detached partition.
SELECT name, parent::oid FROM pgretire.families WHERE parent::oid = ANY ($1)
UNION ALL
SELECT family, relation::oid FROM pgretire.buckets WHERE state <> 'retired' AND relation::oid = ANY ($1)
LIMIT 1
