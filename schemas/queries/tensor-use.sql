-- Launches that use the tensor cores, and how well.
-- $run: Only this run.
-- The counter reads a few hundredths of a percent in kernels that have no tensor instruction.
SELECT run, launch_id, short_name AS name, tensor_busy_pct, tensor_flop / duration_ns / 1e3 AS tflop_per_s,
    duration_ns / 1e3 AS duration_us
FROM launches
WHERE run = coalesce($run, run) AND (tensor_flop > 0 OR tensor_busy_pct >= 1)
ORDER BY duration_ns DESC, run, launch_id;
