-- A policy must raise an error rather than hide rows, a float key must survive being text, and a
-- turn stays open while a handler works. $1 and $2 are the statement and lock time-outs.
SELECT set_config('row_security', 'off', false),
       set_config('extra_float_digits', '3', false),
       set_config('idle_in_transaction_session_timeout', '0', false),
       set_config('statement_timeout', $1, false),
       set_config('lock_timeout', $2, false)
