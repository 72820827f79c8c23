-- The items of queue $1 and keys $2 that are due at $3: at most $4 a key and $5 in all.
-- If $6, those under a legal hold are left out. A key's fresh items up to its id in $7 are skipped.
SELECT position, array_agg(ctid), array_agg(id), array_agg(attempts), array_agg(item)
FROM (
    SELECT k.position, o.*
    FROM unnest($2::text[], $7::bigint[]) WITH ORDINALITY AS k (key, after_id, position), LATERAL (
        SELECT ctid, id, attempts, item FROM pgretire.outbox
        WHERE queue = $1 AND key = k.key AND (due_at, id) > ('-infinity', k.after_id) AND due_at <= $3
          AND CASE WHEN $6 AND EXISTS (SELECT 1 FROM pgretire.holds)
                   THEN pgretire.item_is_held(family, instant) IS NOT TRUE ELSE true END
        ORDER BY due_at, id LIMIT $4
    ) o
    ORDER BY k.position LIMIT $5
) items
GROUP BY position ORDER BY position
