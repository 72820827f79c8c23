-- The worker's own settings. A policy must fail a guard, not hide rows from it.
SET row_security = off;
-- A frozen process must not keep its locks.
SET lock_timeout = '5s';
SET idle_in_transaction_session_timeout = '5s';
SET idle_session_timeout = '5min';
-- A crash can only undo the newest commits, so losing a fence or a detach loses nothing that came
-- after it. Transactions whose result is promised to someone switch this back.
SET synchronous_commit = off;
-- Left to choose, the server plans some of the engine's statements at every call, which takes longer
-- than running them. Guards and completion steps get the default back.
SET plan_cache_mode = force_generic_plan;
