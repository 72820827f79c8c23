-- The ids $2 guard against an address in $1 that was freed by hand and used again.
-- IS TRUE makes that test a hashed subplan.
DELETE FROM pgretire.outbox WHERE ctid = ANY ($1) AND (id IN (SELECT unnest($2::bigint[]))) IS TRUE
