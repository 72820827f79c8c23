-- Whether the family $1 has exports to discard in the store $2, and when the next that no hold keeps expires.
SELECT
    EXISTS (
        SELECT 1 FROM pgretire.exports e
        WHERE family = $1 AND state <> 'kept' AND store = $2 AND database = current_database()
          AND CASE state WHEN 'verified' THEN pgretire.is_stale(contents, (SELECT relation FROM pgretire.buckets WHERE id = e.bucket_id))
                         ELSE true END
    ) AS needless,
    coalesce((
        SELECT e.keep_until FROM pgretire.exports e JOIN pgretire.buckets b ON b.id = e.bucket_id
        WHERE e.family = $1 AND e.state = 'kept' AND e.keep_until < 'infinity' AND e.store = $2 AND e.database = current_database()
          AND NOT pgretire.is_held(e.family, least(e.rows_from, b.lower_bound), greatest(e.rows_before, b.upper_bound))
        ORDER BY e.keep_until LIMIT 1
    ), 'infinity') AS expires_at
