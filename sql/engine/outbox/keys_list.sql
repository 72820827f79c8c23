-- At most $3 keys of queue $1 that follow key $2, and the latest time at which an item of theirs is due:
-- one descent of the index for each key, however many items it has. It goes downwards, and so meets
-- each key at its newest item rather than at the dead entries of those that were delivered.
WITH RECURSIVE keys AS (
    (SELECT key, due_at FROM pgretire.outbox WHERE queue = $1 AND $2::text IS NULL ORDER BY key DESC, due_at DESC LIMIT 1)
    UNION ALL
    (SELECT key, due_at FROM pgretire.outbox WHERE queue = $1 AND key < $2 ORDER BY key DESC, due_at DESC LIMIT 1)
    UNION ALL
    SELECT next.* FROM keys, LATERAL (
        SELECT key, due_at FROM pgretire.outbox WHERE queue = $1 AND key < keys.key ORDER BY key DESC, due_at DESC LIMIT 1
    ) next
)
SELECT coalesce(array_agg(key), '{}') AS keys, coalesce(max(due_at), '-infinity') AS last_due_at
FROM (SELECT * FROM keys LIMIT $3) page
