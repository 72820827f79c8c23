-- Gives the parked items of queue $1 a fresh start: those of key $2, or all if it is NULL.
WITH parked AS (
    DELETE FROM pgretire.outbox_parked WHERE queue = $1 AND ($2::text IS NULL OR key = $2) RETURNING *
)
INSERT INTO pgretire.outbox (id, queue, key, item, family, instant) OVERRIDING SYSTEM VALUE
SELECT id, queue, key, item, family, instant FROM parked
