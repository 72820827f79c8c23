-- Discards the exports of the family $1, or of its bucket $3, in the store $2 that were never finished or no longer match their
-- tables, and lists all that are discarded. The caller has the lock that every writer of exports holds.
UPDATE pgretire.exports e SET state = 'discarded'
FROM pgretire.buckets b
WHERE b.id = e.bucket_id AND e.family = $1 AND e.state <> 'kept' AND e.store = $2 AND e.database = current_database()
  AND e.bucket_id = coalesce($3, e.bucket_id) AND (e.state <> 'verified' OR pgretire.is_stale(e.contents, b.relation))
RETURNING e.id, e.key,
          e.stamp IS NOT NULL OR EXISTS (SELECT 1 FROM pgretire.exports WHERE family = $1 AND store = $2 AND state = 'kept') AS store_was_used
