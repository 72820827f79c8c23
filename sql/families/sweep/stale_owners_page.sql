-- The next $3 owners last checked before $4, after the instant $1 and the owner $2. Never checked is -infinity.
-- Then those checked after now ($5), which only a wrong clock can have recorded.
SELECT concat(checked_at, '|', owner) FROM (
    (SELECT checked_at, owner FROM batch.owner_counts
     WHERE checked_at < $4::timestamptz AND (checked_at, owner) > ($1::text::timestamptz, $2::text)
     ORDER BY checked_at, owner LIMIT $3)
    UNION ALL
    (SELECT checked_at, owner FROM batch.owner_counts
     WHERE checked_at > $5::timestamptz AND (checked_at, owner) > ($1::text::timestamptz, $2::text)
     ORDER BY checked_at, owner LIMIT $3)
) stale
ORDER BY checked_at, owner LIMIT $3
