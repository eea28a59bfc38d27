"""Changes to the work, and checks, that several causes share."""

from collections.abc import Callable

from ncudiag.model.limiter import fp32_share, integer_share
from ncudiag.model.loads import shared_part_of_l1
from ncudiag.model.measured import Measured
from ncudiag.model.work import Change

# No fix removes all of a unit's work, and a factor of zero would leave the range nothing to vary.
LEAST = 1e-3
# Below this load, emptying a unit altogether gains next to nothing.
RELEVANT_LOAD = 0.3
# Above this load, hiding more latency gains next to nothing.
SATURATED = 0.9


def remaining(removed: float, whole: float) -> float:
    return min(1.0, max(LEAST, 1 - removed / whole)) if whole > 0 else 1.0


def scaled(factor: float, *names: str) -> dict[str, float]:
    return dict.fromkeys(names, max(factor, LEAST))


def fewer_instructions(found: Measured, share: float, integer: float = 0.0) -> Change:
    """`share` of all instructions go, and `integer` (a part of that) are integer ones."""
    issue = remaining(share, 1.0)
    demand = scaled(issue, "issue", "sm")
    if integer and (whole := integer_share(found)):
        demand |= scaled(remaining(integer, whole), "alu", "imad")
        # An integer multiply holds the FMA pipe twice as long as an FMA does.
        multiplies = 2 * max(0.0, whole - found.mix["alu"])
        demand["fma"] = remaining(multiplies * integer / whole, multiplies + (fp32_share(found) or 0.0))
    return Change(demand, scaled(issue, "issue", "fixed"))


def merged(first: Change, demand: dict[str, float], delay: dict[str, float]) -> Change:
    return Change({**first.demand, **demand}, {**first.delay, **delay}, first.waiting, first.spread, first.launch)


def shared_part(found: Measured, unknown: float = 1.0) -> float:
    part = shared_part_of_l1(found.q, found.loads)
    return unknown if part is None else part


def loaded(*units: str) -> Callable[[Measured], bool]:
    """For `Rule.only_if`: one of these units is, or for all we know may be, busy enough to matter."""

    def may_be(found: Measured) -> bool:
        ceiling = found.q.get("busy_sm", 1.0) / found.work.spread
        loads = (
            found.load(unit) if unit in found.loads else 1.0 if unit in ("l1", "l2", "dram") else ceiling
            for unit in units
        )
        return max(loads) >= RELEVANT_LOAD

    return may_be


def has_slack(found: Measured) -> bool:
    """For `Rule.only_if`: no unit is full, so latency may be costing time."""
    return found.busiest_load() < SATURATED


def may_use_shared(found: Measured) -> bool:
    """For `Rule.only_if`: the launch may have shared memory, and its path may be busy enough to matter."""
    return found.q.get("shared_bytes") != 0 and loaded("l1")(found)


def shared_load_share(found: Measured) -> float:
    """Of all instructions."""
    return found.q.get("shared_loads", 0.0) / found.q["instructions"] if "instructions" in found.q else 0.0
