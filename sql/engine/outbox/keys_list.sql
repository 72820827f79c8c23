-- At most $3 keys of queue $1 after key $2: one descent of the index for each, however many items it has.
WITH RECURSIVE keys AS (
    (SELECT key FROM pgretire.outbox
     WHERE queue = $1 AND key >= coalesce($2 || E'\x01', '') ORDER BY key LIMIT 1)
    UNION ALL
    SELECT next.key FROM keys, LATERAL (
        SELECT key FROM pgretire.outbox WHERE queue = $1 AND key > keys.key ORDER BY key LIMIT 1
    ) next
)
SELECT ARRAY(SELECT key FROM keys LIMIT $3)
