-- Where the time goes, kernel by kernel.
-- $run: Only this run.
SELECT run, min(short_name) AS name, CAST(sum(invocations) AS BIGINT) AS launches,
    sum(duration_ns * invocations) / 1e3 AS total_us,
    100 * sum(duration_ns * invocations) / sum(sum(duration_ns * invocations)) OVER (PARTITION BY run) AS share_pct,
    arg_max(limiter, duration_ns) AS limiter
FROM launches
WHERE run = coalesce($run, run)
GROUP BY run, kernel
ORDER BY run, total_us DESC, kernel;
