SELECT pg_try_advisory_lock(1885827588, 0)
