-- Asks for one parallel worker, unless the server's settings allow none.
SET LOCAL max_parallel_workers_per_gather TO DEFAULT;
SELECT set_config('max_parallel_workers_per_gather', least(current_setting('max_parallel_workers_per_gather')::integer, 1)::text, true);
SET LOCAL parallel_setup_cost = 0;
SET LOCAL parallel_tuple_cost = 0;
