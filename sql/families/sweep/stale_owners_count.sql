SELECT count(*) FROM batch.owner_counts WHERE checked_at < $1::timestamptz
