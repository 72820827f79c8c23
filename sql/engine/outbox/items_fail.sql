-- The items at addresses $1, with ids $2, failed with causes $3. They are parked at attempt $4;
-- until then they pause for at most $5 seconds. $6 overrides the clock.
WITH failed AS (
    DELETE FROM pgretire.outbox o
    USING unnest($1::tid[], $2::bigint[], $3::text[]) AS f (address, id, cause)
    WHERE o.ctid = f.address AND (o.id = f.id) IS TRUE
    RETURNING o.id, o.attempts + 1 AS attempts, o.queue, o.key, o.item, o.family, o.instant, f.cause,
              coalesce($6, clock_timestamp()) AS now
), parked AS (
    INSERT INTO pgretire.outbox_parked (id, parked_at, queue, key, item, family, instant, cause)
    SELECT id, now, queue, key, item, family, instant, cause FROM failed WHERE attempts >= $4
)
INSERT INTO pgretire.outbox (id, due_at, attempts, queue, key, item, family, instant, cause)
OVERRIDING SYSTEM VALUE
SELECT id, now + pgretire.backoff(attempts, $5), attempts, queue, key, item, family, instant, cause
FROM failed WHERE attempts < $4
