-- Gives the parked items of queue $1 a fresh start: those of key $2, or all if it is NULL.
-- It waits for a turn of that queue to end.
WITH turn AS (
    SELECT pg_advisory_xact_lock(1885827589, id) FROM pgretire.sweeps WHERE name = 'outbox:' || $1
), parked AS (
    DELETE FROM pgretire.outbox_parked
    WHERE (SELECT count(*) >= 0 FROM turn) AND queue = $1 AND ($2::text IS NULL OR key = $2)
    RETURNING *
)
INSERT INTO pgretire.outbox (id, queue, key, item, family, instant) OVERRIDING SYSTEM VALUE
SELECT id, queue, key, item, family, instant FROM parked
