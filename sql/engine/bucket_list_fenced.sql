-- The fenced buckets of the family $1, and until when each can rest: only while it waits
-- out its grace, and nothing calls it back at the time $2.
SELECT b.id, coalesce((
    SELECT n.grace_until FROM pgretire.bucket_notes n
    WHERE n.bucket_id = b.id AND n.stage = 'grace' AND n.keep_until <= coalesce($2, now())
      AND EXISTS (SELECT 1 FROM pg_class WHERE oid = b.relation AND NOT relispartition AND relname = b.table_name)
      AND NOT EXISTS (
          SELECT 1 FROM pgretire.holds h
          WHERE (h.family = $1 OR h.family IS NULL) AND h.lower_bound < b.upper_bound AND b.lower_bound < h.upper_bound)
), '-infinity') AS rests_until,
EXISTS (SELECT 1 FROM pg_inherits WHERE inhrelid = b.relation AND inhdetachpending) AS pending
FROM pgretire.buckets b WHERE b.family = $1 AND b.state = 'retiring'
