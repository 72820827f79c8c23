-- The next $2 owners after $1 that store anything. It skips from owner to owner, whatever each stores.
WITH RECURSIVE owners (owner, position) AS (
    SELECT coalesce($1::text, ''), 0::bigint
    UNION ALL
    SELECT least((SELECT min(f.owner) FROM batch.files f WHERE f.owner > o.owner AND f.erased_at IS NULL),
                 (SELECT min(b.owner) FROM batch.batches b WHERE b.owner > o.owner AND b.erased_at IS NULL)),
           o.position + 1
    FROM owners o WHERE o.owner IS NOT NULL AND o.position < $2::bigint
)
SELECT owner FROM owners WHERE position > 0 AND owner IS NOT NULL ORDER BY position
