-- Takes the time zone $2, and the family $1 unless another engine has it. The backstop runs for as long
-- as the other lock is held.
SELECT set_config('TimeZone', $2, false), locked, CASE WHEN locked THEN pg_advisory_lock(1885827591, pg_backend_pid()) END
FROM pg_try_advisory_lock(1885827586, hashtext($1)) AS locked
