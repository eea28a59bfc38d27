-- Launches that use the tensor cores, and how well.
-- $run: Only this run.
-- The busy counter can read a percent or two in a kernel that has no tensor instruction.
SELECT run, launch_id, short_name AS name, tensor_busy_pct, tensor_flop / duration_ns / 1e3 AS tflop_per_s,
    duration_ns / 1e3 AS duration_us
FROM launches
WHERE run = coalesce($run, run) AND (tensor_flop > 0 OR tensor_busy_pct >= 5)
ORDER BY duration_ns DESC, run, launch_id;
