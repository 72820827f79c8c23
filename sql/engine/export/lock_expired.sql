-- The export of the family $1 in the store $2 that has been expired the longest at the time $3, except those in $4.
SELECT e.id, e.key, e.deletion_began, b.table_schema AS schema, b.table_name AS name, b.lower_bound, b.upper_bound
FROM pgretire.exports e JOIN pgretire.buckets b ON b.id = e.bucket_id
WHERE e.family = $1 AND e.state = 'kept' AND e.keep_until <= coalesce($3, now()) AND e.store = $2 AND e.database = current_database()
  AND e.id <> ALL ($4::bigint[]) AND NOT pgretire.is_held(e.family, least(e.rows_from, b.lower_bound), greatest(e.rows_before, b.upper_bound))
ORDER BY e.keep_until LIMIT 1 FOR UPDATE OF e
