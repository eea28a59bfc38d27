-- A kernel's time from run to run, with each run's commit tag.
-- $kernel: Only kernels whose name contains this text.
-- $branch: Only runs with this branch tag.
SELECT min(l.short_name) AS name, r.run, r.tags['commit'] AS commit,
    median(l.duration_ns) / 1e3 AS median_us, median(l.adjusted_ns) / 1e3 AS adjusted_us,
    100 * (median(l.duration_ns) / lag(median(l.duration_ns)) OVER history - 1) AS change_pct
FROM launches l
JOIN runs r USING (run)
WHERE contains(lower(l.kernel), lower(coalesce($kernel, '')))
    AND (CAST($branch AS VARCHAR) IS NULL OR r.tags['branch'] = $branch)
GROUP BY l.kernel, r.run, r.tags['commit'], r.ingested_at
WINDOW history AS (PARTITION BY l.kernel ORDER BY r.ingested_at, r.run)
ORDER BY l.kernel, r.ingested_at, r.run;
