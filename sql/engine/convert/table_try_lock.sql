-- One conversion of the table $1 at a time, whatever its family is called. The guardian waits for this lock to end.
SELECT pg_try_advisory_lock(1885827598, $1::oid::integer)
