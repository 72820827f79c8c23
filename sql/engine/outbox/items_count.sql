-- The backlog of queue $1. If $2, items under a legal hold are counted apart.
SELECT count(*) FILTER (WHERE NOT held) AS due, count(*) FILTER (WHERE held) AS held,
       count(*) FILTER (WHERE attempts > 0) AS failing,
       (SELECT count(*) FROM pgretire.outbox_parked WHERE queue = $1) AS parked,
       coalesce((SELECT cause FROM pgretire.outbox_parked WHERE queue = $1 ORDER BY parked_at DESC LIMIT 1),
                max(cause)) AS cause
FROM (
    SELECT attempts, cause,
           CASE WHEN $2 AND EXISTS (SELECT 1 FROM pgretire.holds)
                THEN pgretire.item_is_held(family, instant) IS TRUE ELSE false END AS held
    FROM pgretire.outbox WHERE queue = $1
) items
