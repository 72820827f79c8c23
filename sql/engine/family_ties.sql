-- What keeps the family $1 in the registry. No row if it is not there.
SELECT (SELECT min(id) FROM pgretire.holds WHERE family = $1 AND part_of IS NULL) AS hold,
       (SELECT min(relation::text) FROM pgretire.buckets b JOIN pgretire.bucket_notes n ON n.bucket_id = b.id
        WHERE family = $1 AND state = 'retiring' AND stage IS DISTINCT FROM 'grace'
          AND EXISTS (SELECT 1 FROM pg_class WHERE oid = relation)) AS fenced,
       (SELECT count(*) FROM pgretire.buckets WHERE family = $1 AND state = 'retiring') AS detached
FROM pgretire.families WHERE name = $1
