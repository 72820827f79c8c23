-- Deletes the items of queue $2 at addresses $1, whose highest id is $3. An address that was freed
-- by hand meanwhile can only have gone to another queue or to a higher id, since requeueing waits
-- for the turn. IS TRUE keeps the index out of it.
DELETE FROM pgretire.outbox WHERE ctid = ANY ($1) AND (queue = $2 AND id <= $3) IS TRUE
