SELECT s.trouble, s.turned_at,
       (SELECT count(*) FROM pgretire.sweep_failures WHERE sweep = $1) AS failing,
       (SELECT cause FROM pgretire.sweep_failures WHERE sweep = $1 ORDER BY retry_at DESC LIMIT 1) AS cause,
       (SELECT note FROM pgretire.holds WHERE family IS NULL ORDER BY id LIMIT 1) AS hold
FROM (SELECT 1) one LEFT JOIN pgretire.sweeps s ON s.name = $1
