-- A partition of one of the tables $1 that someone has detached before pgretire came to it.
SELECT b.relation::text FROM pgretire.families f JOIN pgretire.buckets b ON b.family = f.name
WHERE f.parent::oid = ANY ($1) AND b.state = 'active' AND NOT (SELECT relispartition FROM pg_class WHERE oid = b.relation)
ORDER BY b.lower_bound LIMIT 1
