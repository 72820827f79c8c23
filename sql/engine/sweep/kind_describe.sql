-- An item with no failed attempts waits for a legal hold.
SELECT s.trouble, s.turned_at, extract(epoch FROM s.turned_at - s.started_at)::float8 AS walk_seconds,
       CASE WHEN s.undeleted_walk >= s.walks - (s.after_key IS NOT NULL)::integer THEN s.undeleted_since END AS undeleted_since,
       (SELECT count(*) FROM pgretire.sweep_failures WHERE sweep = $1 AND attempts > 0) AS failing,
       (SELECT count(*) FROM pgretire.sweep_failures
        WHERE sweep = $1 AND attempts = 0 AND EXISTS (SELECT 1 FROM pgretire.holds)) AS held,
       (SELECT cause FROM pgretire.sweep_failures WHERE sweep = $1 AND attempts > 0 ORDER BY retry_at DESC LIMIT 1) AS cause,
       (SELECT note FROM pgretire.holds WHERE family IS NULL ORDER BY id LIMIT 1) AS hold
FROM (SELECT 1) one LEFT JOIN pgretire.sweeps s ON s.name = $1
