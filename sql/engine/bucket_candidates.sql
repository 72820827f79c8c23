-- The buckets of the family $1 that need a look at the time $2, under the retention $3: fenced ones
-- first, then the oldest. Also when the next of the others will.
SELECT coalesce(array_agg(id ORDER BY state = 'active', lower_bound) FILTER (WHERE wakes_at <= $2), '{}') AS ids,
       coalesce(min(wakes_at) FILTER (WHERE wakes_at > $2), 'infinity') AS next_at
FROM (
    SELECT b.id, b.state, b.lower_bound, CASE b.state
        WHEN 'active' THEN b.upper_bound + $3::text::interval
        -- A fenced bucket rests only while it waits out its grace and nothing calls it back.
        ELSE coalesce((
            SELECT n.grace_until FROM pgretire.bucket_notes n
            WHERE n.bucket_id = b.id AND n.rechecked AND n.keep_until <= $2
              AND EXISTS (SELECT 1 FROM pg_class WHERE oid = b.relation AND NOT relispartition)
              AND NOT EXISTS (
                  SELECT 1 FROM pgretire.holds h
                  WHERE (h.family = $1 OR h.family IS NULL) AND h.lower_bound < b.upper_bound AND b.lower_bound < h.upper_bound)
        ), '-infinity')
    END AS wakes_at
    FROM pgretire.buckets b WHERE b.family = $1 AND b.state <> 'retired'
    OFFSET 0
) live
