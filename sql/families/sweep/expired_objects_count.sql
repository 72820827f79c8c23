-- The objects of retired weeks that have expired by $1, and those of them that a hold keeps.
SELECT count(*), count(*) FILTER (WHERE batch.is_held('batch_templates', f.created_at))
FROM pgretire.buckets week
JOIN batch.files f ON f.created_at >= week.lower_bound AND f.created_at < week.upper_bound
WHERE week.family = 'batch_templates' AND week.state = 'retired' AND week.fate IS DISTINCT FROM 'replaced'
  AND f.object_key IS NOT NULL AND f.expires_at <= $1::timestamptz
