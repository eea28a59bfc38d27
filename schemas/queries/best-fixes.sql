-- The fixes that win the most time across a whole model.
-- $run: Only this run.
SELECT f.run, min(l.short_name) AS name, f.cause, sum(f.time_to_win_ns) / 1e3 AS to_win_us,
    100 * sum(f.time_to_win_ns) / min(r.duration_ns) AS of_run_pct,
    arg_max(f.launch_id, f.time_to_win_ns) AS launch_id
FROM findings f
JOIN launches l USING (run, launch_id)
JOIN runs r USING (run)
WHERE f.run = coalesce($run, f.run)
GROUP BY f.run, f.kernel, f.cause
ORDER BY to_win_us DESC, f.run, f.kernel, f.cause;
