-- A policy must raise an error rather than hide rows, a float key must survive being text, and a frozen
-- process must not keep its locks. $1, $2 and $3 are the time-outs for statements, locks and that.
SELECT set_config('row_security', 'off', false),
       set_config('extra_float_digits', '3', false),
       set_config('statement_timeout', $1, false),
       set_config('lock_timeout', $2, false),
       set_config('idle_in_transaction_session_timeout', $3, false)
