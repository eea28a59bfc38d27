-- The source lines that take at least 5% of their launch's samples.
-- $run: Only this run.
SELECT run, launch_id, parse_filename(file) || ':' || line AS place, samples_pct, trim(source) AS source
FROM source_lines
WHERE run = coalesce($run, run) AND line IS NOT NULL AND samples_pct >= 5
ORDER BY run, launch_id, samples_pct DESC, file, line;
