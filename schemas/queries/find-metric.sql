-- The stored metrics, with their units and ranges.
-- $text: Only metrics whose name contains this text.
-- $run: Only this run.
SELECT metric, unit, count(*) AS launches, min(value) AS least, max(value) AS most
FROM metrics
WHERE contains(lower(metric), lower(coalesce($text, ''))) AND run = coalesce($run, run)
GROUP BY metric, unit
ORDER BY metric, unit;
