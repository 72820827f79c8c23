-- The batches with live requests that finished by $1.
SELECT count(*) FROM batch.batches WHERE counts_frozen_at <= $1::timestamptz AND deleted_at IS NULL AND live_lines > 0
