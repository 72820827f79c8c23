-- Records at the time $6 that the export $1 is verified. No row if it has been discarded meanwhile.
WITH verified AS (
    UPDATE pgretire.exports SET state = 'verified', contents = $2, stamp = $3, rows = $4, bytes = $5
    WHERE id = $1 AND state = 'writing' RETURNING *
)
INSERT INTO pgretire.history_entries (at, family, event, table_schema, table_name, lower_bound, upper_bound, detail)
SELECT coalesce($6, now()), e.family, 'exported', b.table_schema, b.table_name, b.lower_bound, b.upper_bound,
       format('%s rows to %s/%s', e.rows, e.store, e.key)
FROM verified e JOIN pgretire.buckets b ON b.id = e.bucket_id
RETURNING id
