-- Kernels that use local memory: register spills, or arrays indexed at run time.
-- $run: Only this run.
SELECT run, min(short_name) AS name, max(registers) AS registers,
    100 * sum(local_loads + local_stores) / sum(instructions) AS local_inst_pct,
    sum(duration_ns * invocations) / 1e3 AS total_us
FROM launches
WHERE run = coalesce($run, run) AND local_loads + local_stores > 0
GROUP BY run, kernel
ORDER BY total_us DESC, run, kernel;
