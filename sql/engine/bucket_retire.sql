-- Closes the buckets $1 at the time $2 with the fate $5, under the names that their tables last had.
WITH closed AS (
    UPDATE pgretire.buckets b
    SET state = 'retired', retired_at = $2, fate = $5, last_oid = relation,
        table_schema = ($3::text[])[array_position($1, id)], table_name = ($4::text[])[array_position($1, id)]
    WHERE id = ANY ($1::integer[]) RETURNING *
), kept AS (
    UPDATE pgretire.exports e
    SET state = CASE WHEN pgretire.is_stale(contents, (SELECT relation FROM pgretire.buckets WHERE id = e.bucket_id))
                     THEN 'discarded' ELSE 'kept' END
    WHERE bucket_id = ANY ($1) AND state = 'verified'
)
INSERT INTO pgretire.history_entries (at, family, event, table_schema, table_name, lower_bound, upper_bound)
SELECT retired_at, family, fate, table_schema, table_name, lower_bound, upper_bound FROM closed ORDER BY lower_bound
