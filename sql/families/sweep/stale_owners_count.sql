-- Last checked before $1, or after now ($2), which only a wrong clock can have recorded.
SELECT count(*) FROM batch.owner_counts WHERE checked_at < $1::timestamptz OR checked_at > $2::timestamptz
