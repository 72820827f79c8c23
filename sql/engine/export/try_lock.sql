-- Takes the exports of the family $1, unless another engine has them. The backstop runs for as long as the
-- other lock is held.
SELECT locked, CASE WHEN locked THEN pg_advisory_lock(1885827591, pg_backend_pid()) END
FROM pg_try_advisory_lock(1885827592, hashtext($1)) AS locked
