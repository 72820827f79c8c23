SELECT pg_backend_pid(), extract(epoch FROM current_setting('deadlock_timeout')::interval)::float8
