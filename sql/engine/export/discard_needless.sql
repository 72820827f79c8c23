-- Discards the exports of the family $1 in the store $2 that were never finished or no longer match their
-- tables, and lists all that are discarded. The caller has the lock that every writer of exports holds.
UPDATE pgretire.exports e SET state = 'discarded'
FROM pgretire.buckets b
WHERE b.id = e.bucket_id AND e.family = $1 AND e.state <> 'kept' AND e.store = $2 AND e.database = current_database()
  -- If someone has dropped the table, its export may be all that is left.
  AND (e.state <> 'verified' OR EXISTS (SELECT 1 FROM pg_class WHERE oid = b.relation)
                                AND e.contents IS DISTINCT FROM pgretire.contents_of(b.relation))
RETURNING e.id, e.key
