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
-- A client whose machine has vanished gives up its locks within half a minute.
SET tcp_keepalives_idle = 10;
SET tcp_keepalives_interval = 5;
SET tcp_keepalives_count = 3;
SET tcp_user_timeout = '25s';
