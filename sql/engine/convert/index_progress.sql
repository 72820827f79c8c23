-- How far the process $1 is with the index that it builds.
SELECT phase || coalesce(', ' || coalesce(100 * tuples_done / nullif(tuples_total, 0), 100 * blocks_done / nullif(blocks_total, 0)) || '%', '')
       || coalesce(', pid ' || nullif(current_locker_pid, 0) || ' in the way', '')
FROM pg_stat_progress_create_index WHERE pid = $1 AND phase IS NOT NULL
