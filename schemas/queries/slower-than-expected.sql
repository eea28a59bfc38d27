-- Launches that take longer than their chip should need, beyond the model's error.
-- $run: Only this run.
SELECT l.run, l.launch_id, l.short_name AS name, c.measured / 1e3 AS measured_us, c.expected / 1e3 AS expected_us,
    l.top_cause
FROM expected_vs_measured c
JOIN launches l USING (run, launch_id)
WHERE l.run = coalesce($run, l.run) AND c.quantity = 'duration' AND c.gap AND c.measured > c.expected
ORDER BY c.measured - c.expected DESC, l.run, l.launch_id;
