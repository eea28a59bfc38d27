-- The clock that each run was profiled at, and its time at the rated clock.
-- $run: Only this run.
SELECT run, chip, clock_state, count(*) AS launches, median(sm_mhz) AS sm_mhz,
    sum(duration_ns * invocations) / 1e3 AS total_us,
    CASE WHEN count(adjusted_ns) = count(*) THEN sum(adjusted_ns * invocations) / 1e3 END AS adjusted_us
FROM launches
WHERE run = coalesce($run, run)
GROUP BY run, chip, clock_state
ORDER BY run, total_us DESC, chip, clock_state;
