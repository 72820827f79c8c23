-- $1, $2 and $3 are the time-outs for statements, for locks and for a process that freezes in a turn.
SELECT set_config(name, value, false)
FROM (VALUES
    ('statement_timeout', $1::text),
    ('lock_timeout', $2),
    ('idle_in_transaction_session_timeout', $3),
    -- A policy must raise an error rather than hide rows.
    ('row_security', 'off'),
    -- A key must survive being text, and be the same text in every session.
    ('extra_float_digits', '3'),
    ('bytea_output', 'hex'),
    -- A crash must not bring back a row whose object the outbox has deleted.
    ('synchronous_commit', CASE current_setting('synchronous_commit') WHEN 'off' THEN 'local' END)
) AS pinned (name, value)
WHERE value IS NOT NULL
