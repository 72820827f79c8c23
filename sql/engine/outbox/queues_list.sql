-- Every queue that has items, by a loose index scan.
WITH RECURSIVE queues AS (
    SELECT min(queue) AS queue FROM pgretire.outbox
    UNION ALL
    SELECT (SELECT min(queue) FROM pgretire.outbox WHERE queue > q.queue) FROM queues q WHERE q.queue IS NOT NULL
)
SELECT queue FROM queues WHERE queue IS NOT NULL
UNION
SELECT queue FROM pgretire.outbox_parked
ORDER BY 1
