-- How much of a run is bound by DRAM, by tensor cores, by latency and so on.
-- $run: Only this run.
SELECT run, limiter, CAST(sum(invocations) AS BIGINT) AS launches, sum(duration_ns * invocations) / 1e3 AS total_us,
    100 * sum(duration_ns * invocations) / sum(sum(duration_ns * invocations)) OVER (PARTITION BY run) AS share_pct
FROM launches
WHERE run = coalesce($run, run)
GROUP BY run, limiter
ORDER BY run, total_us DESC, limiter;
