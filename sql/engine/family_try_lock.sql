-- Takes the time zone $2, and the family $1 unless another engine has it.
SELECT set_config('TimeZone', $2, false), pg_try_advisory_lock(1885827586, hashtext($1)) AS locked
