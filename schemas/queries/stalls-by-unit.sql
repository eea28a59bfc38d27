-- The hardware units that warps wait on, weighted by each launch's time.
-- $run: Only this run.
SELECT s.run, s.hardware_unit_title AS waits_on,
    100 * sum(s.share_pct * l.duration_ns * l.invocations)
        / sum(sum(s.share_pct * l.duration_ns * l.invocations)) OVER (PARTITION BY s.run) AS share_pct,
    arg_max(s.reason, s.share_pct * l.duration_ns * l.invocations) AS seen_as
FROM stalls s
JOIN launches l USING (run, launch_id)
WHERE s.run = coalesce($run, s.run)
GROUP BY s.run, s.hardware_unit_title
ORDER BY 1, 3 DESC, 2;
