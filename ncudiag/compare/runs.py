"""The call behind `diff`."""

from collections.abc import Sequence
from dataclasses import replace
from math import fsum, hypot, isfinite

from ncudiag.analysis import ChipLike, diagnose
from ncudiag.compare import gate, noise
from ncudiag.compare.kernels import paired_rows, total_ns, unpaired_rows
from ncudiag.compare.match import match
from ncudiag.compare.results import Diff, KernelChange
from ncudiag.compare.verdict import machine_notes, time_by_reason, verdict
from ncudiag.errors import UsageError
from ncudiag.loading import RunLike


def diff(base: RunLike, new: RunLike, *, fail_above: float | None = None, chip: ChipLike | None = None) -> Diff:
    """What changed from `base` to `new`, and why.

    With `fail_above`, a percentage, the result has `failed` if the total or a kernel is slower by more than that and
    by more than noise, or if that cannot be ruled out. `chip` names the board of both runs where the exports do not.
    """
    check_arguments(base, new, fail_above)
    before, after = diagnose(base, chip=chip), diagnose(new, chip=chip)
    for side, run in (("base", before), ("new", after)):
        if not run.launches:
            raise UsageError(f"The {side} run, {run.run.name}, has no launches to compare.")
    matching = match(before.launches, after.launches)
    rows, pairs = paired_rows(before, after, matching.matches)
    rows += unpaired_rows(before, after, matching)
    rows = [replace(row, failed=True) if gate.exceeds(row.change, row.noise, fail_above) else row for row in rows]
    rows.sort(key=lambda row: (row.delta_ns is None, -abs(row.delta_ns or 0.0)))

    times = _timed_totals(rows)
    change = total_noise = None
    if times:
        change, total_noise = times[1] / times[0] - 1, _total_noise(rows, times[0])
    status, due_to = noise.status(change, total_noise), time_by_reason(rows)
    blind_spots = gate.blind_spots(before, after, matching)
    failures = [gate.row_failure(row) for row in rows if row.failed]
    if times and gate.exceeds(change, total_noise, fail_above) and not (failures and len(rows) == 1):
        failures.insert(0, gate.regression("The total", *times))
    if fail_above is not None and pairs:
        failures += gate.moved_replacement(before, after, rows, fail_above)
    return Diff(
        base=before,
        new=after,
        verdict=verdict(times, status, total_noise, due_to, rows, pairs),
        base_ns=total_ns(before.launches),
        new_ns=total_ns(after.launches),
        change=change,
        noise=total_noise,
        status=status,
        due_to=due_to,
        pairs=tuple(pairs),
        kernels=tuple(rows),
        added=tuple(after[at] for at in matching.added),
        vanished=tuple(before[at] for at in matching.vanished),
        notes=(*machine_notes(pairs), *(blind_spots if fail_above is None else ())),
        fail_above=fail_above,
        failures=tuple(failures),
        unjudged=() if fail_above is None else tuple(blind_spots),
    )


def check_arguments(base: RunLike, new: RunLike, fail_above: float | None) -> None:
    if fail_above is not None and not (isfinite(fail_above) and fail_above >= 0):
        raise UsageError(f"{fail_above:g} is no limit for a slowdown: give a percentage of 0 or more, such as 5.")
    if all(isinstance(run, str) and run.partition("#")[0] == "-" for run in (base, new)):
        raise UsageError("Standard input can hold only one of the two runs. Save the other to a file.")


def _timed_totals(rows: Sequence[KernelChange]) -> tuple[float, float] | None:
    """A kernel that lacks a duration in one run is left out of both totals."""
    timed = [row for row in rows if row.delta_ns is not None]
    base_ns, new_ns = fsum(row.base_ns or 0.0 for row in timed), fsum(row.new_ns or 0.0 for row in timed)
    return (base_ns, new_ns) if base_ns and new_ns else None


def _total_noise(rows: Sequence[KernelChange], base_ns: float) -> float:
    """The kernels' own noise is independent, and partly cancels. The drift of the whole run does not."""
    independent = hypot(*((row.noise - noise.DRIFT) * row.base_ns for row in rows if row.noise and row.base_ns))
    return max(noise.floor(base_ns), noise.DRIFT + independent / base_ns)
