-- The ids $2 guard against an address in $1 that was freed by hand and used again.
DELETE FROM pgretire.outbox WHERE ctid = ANY ($1) AND id = ANY ($2)
