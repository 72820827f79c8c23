-- Waits for every drop and sweep in flight, and keeps new ones out until commit. The commit is made
-- durable, since a hold that a crash undid would let its data go.
SET LOCAL lock_timeout = '2min';
SET LOCAL synchronous_commit TO DEFAULT;
SELECT set_config('synchronous_commit', 'on', true) WHERE current_setting('synchronous_commit') = 'off';
-- First the deletions of exports, which may wait for a slow store.
SELECT pg_advisory_xact_lock(1885827587, 1);
SELECT pg_advisory_xact_lock(1885827587, 0);
