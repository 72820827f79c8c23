-- $1, $2 and $3 are the time-outs for statements, for locks and for a process that freezes in a turn.
SELECT set_config(name, value, false)
FROM (VALUES
    ('statement_timeout', $1::text),
    ('lock_timeout', $2),
    ('idle_in_transaction_session_timeout', $3),
    ('transaction_timeout', '0'),
    ('exit_on_error', 'off'),
    -- A policy must raise an error rather than hide rows.
    ('row_security', 'off'),
    -- A key must survive being text, and be the same text in every session.
    ('extra_float_digits', '3'),
    ('bytea_output', 'hex'),
    -- These change which rows a condition matches.
    ('array_nulls', 'on'),
    ('transform_null_equals', 'off'),
    ('gin_fuzzy_search_limit', '0'),
    -- A crash must not bring back a row whose object the outbox has deleted.
    ('synchronous_commit', CASE current_setting('synchronous_commit') WHEN 'off' THEN 'local' END),
    -- A replica skips foreign keys and triggers. A role that may not change this gets an error.
    ('session_replication_role', CASE current_setting('session_replication_role') WHEN 'replica' THEN 'origin' END)
) AS pinned (name, value)
-- Older servers lack some.
WHERE value IS NOT NULL AND current_setting(name, true) IS NOT NULL
