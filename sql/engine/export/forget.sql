-- Records at the time $2 that the files of the export $1 have gone. One that was never verified leaves no trace.
WITH gone AS (DELETE FROM pgretire.exports WHERE id = $1 RETURNING *)
INSERT INTO pgretire.history_entries (at, family, event, table_schema, table_name, lower_bound, upper_bound, detail)
SELECT coalesce($2, now()), e.family,
       CASE WHEN e.state <> 'kept' THEN 'export_discarded' WHEN e.deletion_began THEN 'export_deleted' ELSE 'export_missing' END,
       b.table_schema, b.table_name, b.lower_bound, b.upper_bound,
       format('%s/%s', e.store, e.key) || CASE e.state
           WHEN 'kept' THEN '' ELSE ': the partition was put back, or its rows, its columns or the files had changed' END
FROM gone e JOIN pgretire.buckets b ON b.id = e.bucket_id
WHERE e.stamp IS NOT NULL
