"""Small exports for the store's tests, and a look at what a store holds."""

import csv
import hashlib


def raw_page(path, durations, kernel="scale(float *)", counters=1):
    """A raw page with a launch for each duration. Counter i of a launch is its duration plus i."""
    names = [f"made_up__counter_{i}.sum" for i in range(counters)]
    with path.open("w", newline="", encoding="utf-8") as file:
        writer = csv.writer(file, quoting=csv.QUOTE_ALL, lineterminator="\n")
        writer.writerow(["ID", "Kernel Name", "Block Size", "Grid Size", "CC", "gpu__time_duration.sum", *names])
        writer.writerow(["", "", "", "", "", "ns", *["inst"] * counters])
        for launch, ns in enumerate(durations):
            writer.writerow([launch, kernel, "(256, 1, 1)", "(8, 2, 1)", "9.0", ns, *range(ns, ns + counters)])
    return path


def rows(store, query, parameters=None):
    with store.rows(query, parameters) as (_, stream):
        return list(stream)


def durations(store):
    """Run -> its launches' times, by way of the metric table."""
    query = "SELECT run, list(value ORDER BY launch_id) FROM metrics WHERE metric LIKE 'gpu__time%' GROUP BY run"
    return dict(rows(store, query))


def snapshot(folder):
    return {path: hashlib.sha256(path.read_bytes()).digest() for path in folder.rglob("*") if path.is_file()}
