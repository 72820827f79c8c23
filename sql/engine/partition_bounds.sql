-- The bounds in the FOR VALUES clauses $1, as instants. $2 is the kind of key (time, epoch or uuid) and
-- $3 its units in a second. Dates and timestamps are in the session's time zone.
SELECT bounds[1] AS lower_bound, bounds[2] AS upper_bound
FROM unnest($1::text[]) WITH ORDINALITY AS clauses (clause, position), LATERAL (
    SELECT ARRAY(
        SELECT CASE WHEN at < '0002-01-01' THEN '-infinity' WHEN at > '9000-01-01' THEN 'infinity' ELSE at END
        FROM unnest(string_to_array(translate(substr(clause, 18, length(clause) - 18), '''', ''), ') TO (')) AS bound,
        LATERAL (
            SELECT CASE
                WHEN bound = 'MINVALUE' THEN '-infinity'
                WHEN bound = 'MAXVALUE' THEN 'infinity'
                WHEN $2::text = 'time' THEN bound::timestamptz
                ELSE to_timestamp(greatest(-1e11, least(1e12, CASE $2::text
                    WHEN 'uuid' THEN ('x' || left(replace(bound, '-', ''), 12))::bit(48)::bigint
                    ELSE bound::numeric END / $3::bigint)))
            END AS at OFFSET 0
        ) instant
    ) AS bounds OFFSET 0
) parsed
ORDER BY position
