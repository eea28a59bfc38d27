-- Kernels that use the FP64 pipe, on purpose or not.
-- $run: Only this run.
SELECT run, min(short_name) AS name, max(fp64_busy_pct) AS fp64_busy_pct,
    sum(fp64_flop * invocations) / 1e9 AS fp64_gflop, sum(duration_ns * invocations) / 1e3 AS total_us
FROM launches
WHERE run = coalesce($run, run) AND (fp64_flop > 0 OR fp64_busy_pct > 0)
GROUP BY run, kernel
ORDER BY total_us DESC, run, kernel;
