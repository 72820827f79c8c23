-- The next $3 batches with live requests that finished by $4, after the instant $1 and the id $2.
SELECT concat(counts_frozen_at, '|', id) FROM batch.batches
WHERE counts_frozen_at <= $4::timestamptz AND deleted_at IS NULL AND live_lines > 0
  AND (counts_frozen_at, id) > ($1::text::timestamptz, $2::text::bigint)
ORDER BY counts_frozen_at, id LIMIT $3
