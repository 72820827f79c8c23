-- At most $3 keys of queue $1 that follow key $2: one descent of the index for each, however many
-- items it has. It goes downwards, and so meets each key at its newest item rather than at the dead
-- entries of those that were delivered.
WITH RECURSIVE keys AS (
    (SELECT key FROM pgretire.outbox WHERE queue = $1 AND $2::text IS NULL ORDER BY key DESC LIMIT 1)
    UNION ALL
    (SELECT key FROM pgretire.outbox WHERE queue = $1 AND key < $2 ORDER BY key DESC LIMIT 1)
    UNION ALL
    SELECT next.key FROM keys, LATERAL (
        SELECT key FROM pgretire.outbox WHERE queue = $1 AND key < keys.key ORDER BY key DESC LIMIT 1
    ) next
)
SELECT ARRAY(SELECT key FROM keys LIMIT $3)
