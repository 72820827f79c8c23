-- The next $3 files of retired weeks that still have an object, after the instant $1 and the id $2.
SELECT concat(f.created_at, '|', f.id)
FROM (
    SELECT DISTINCT upper_bound, lower_bound FROM pgretire.buckets
    WHERE family = 'batch_templates' AND state = 'retired' AND fate IS DISTINCT FROM 'replaced' AND upper_bound > $1::text::timestamptz
    ORDER BY upper_bound
) week, LATERAL (
    SELECT created_at, id FROM batch.files
    WHERE object_key IS NOT NULL AND created_at >= greatest(week.lower_bound, $1::text::timestamptz)
      AND created_at < week.upper_bound AND (created_at, id) > ($1::text::timestamptz, $2::text::bigint)
    ORDER BY created_at, id LIMIT $3
) f
ORDER BY week.upper_bound, f.created_at, f.id LIMIT $3
