"""From a profiler's exports to launches."""

import csv
import gzip
import lzma
from collections.abc import Sequence
from os import PathLike
from pathlib import Path

from ncudiag.errors import ExportError
from ncudiag.launch import Launch, Run
from ncudiag.metrics.labels import metric_name
from ncudiag.read.units import parse_unit


def group_captures(paths: Sequence[str | PathLike[str]]) -> list[list[Path | str]]:
    return [[Path(path)] for path in paths]


def read_run(sources: Sequence[str | PathLike[str]], *, decimal: str | None = None) -> Run:
    path = Path(sources[0])
    data = path.read_bytes()
    data = {".xz": lzma.decompress, ".gz": gzip.decompress}.get(path.suffix, bytes)(data)
    lines = data.decode("utf-8-sig", "replace").splitlines()
    start = next((i for i, line in enumerate(lines) if line.startswith('"ID"')), None)
    if start is None:
        raise ExportError(f"{path} is no export.")
    rows = list(csv.DictReader(lines[start:]))
    launches: dict[str, Launch] = {}
    units = {}
    for row in rows:
        if not row["ID"]:
            continue
        if row["ID"] not in launches:
            launch = launches[row["ID"]] = Launch(int(row["ID"]), row["Kernel Name"], compute_capability=row.get("CC"))
            launch.device = row.get("device__attribute_display_name")
            if "Grid Size" in row:
                launch.grid, launch.block = (
                    tuple(map(int, row[key].strip("()").split(","))) for key in ("Grid Size", "Block Size")
                )
        if "Metric Name" in row:
            unit = row["Metric Unit"]
            cells = [(metric_name(row["Section Name"], row["Metric Name"], unit), unit, row["Metric Value"])]
        else:
            cells = [(name, rows[0][name], text) for name, text in row.items() if "_" in name]
        for name, unit, text in cells:
            base, exponent = parse_unit(unit)
            try:
                launches[row["ID"]].metrics.setdefault(name, float(f"{text.replace(',', '')}e{exponent}"))
            except ValueError:
                continue
            units[name] = base
    return Run(path.name.split(".")[0], list(launches.values()), units=units)
