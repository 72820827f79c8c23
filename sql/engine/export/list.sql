-- The verified exports of the family $1, oldest first.
SELECT e.bucket_id, e.store || '/' || e.key AS location, e.rows, e.bytes, e.keep_until, greatest(e.rows_before, b.upper_bound) AS rows_before,
       e.store = $2 AND e.database = current_database() AS own,
       b.family, b.table_schema, b.table_name, b.lower_bound, b.upper_bound, b.state, b.fate
FROM pgretire.exports e JOIN pgretire.buckets b ON b.id = e.bucket_id
WHERE e.family = $1 AND e.state IN ('verified', 'kept')
ORDER BY b.lower_bound, e.id
