-- What pgretire relies on, whatever the database or the role sets.
SET default_transaction_isolation = 'read committed';
SET DateStyle = 'ISO, YMD';
SET IntervalStyle = 'postgres';
SET TimeZone = 'UTC';
SET standard_conforming_strings = on;
SET jit = off;
SET client_min_messages = error;
SET statement_timeout = 0;
SET lock_timeout = 0;
SET idle_session_timeout = 0;
SET exit_on_error = off;
SELECT set_config('transaction_timeout', '0', false) WHERE current_setting('transaction_timeout', true) <> '0';
-- These change which rows a condition matches.
SET array_nulls = on;
SET transform_null_equals = off;
SET gin_fuzzy_search_limit = 0;
-- A replica skips foreign keys and triggers. A role that may not change this gets an error.
SELECT set_config('session_replication_role', 'origin', false) WHERE current_setting('session_replication_role') = 'replica';
-- A client whose machine has vanished gives up its locks within half a minute.
SET tcp_keepalives_idle = 10;
SET tcp_keepalives_interval = 5;
SET tcp_keepalives_count = 3;
SET tcp_user_timeout = '25s';
