"""A launch's counters as work: the starting point that every fix and projection changes."""

from dataclasses import dataclass

from ncudiag.chips.chip import Chip
from ncudiag.launch import Launch
from ncudiag.metrics.catalogue import STALL_REASONS
from ncudiag.metrics.quantities import NS_PER_S, Quantities
from ncudiag.model import delays
from ncudiag.model.loads import (
    implied_duration_ns,
    instruction_shares,
    is_asynchronous,
    scattered_write_ns,
    sustained,
    unit_loads,
)
from ncudiag.model.shape import Shape, launch_shape
from ncudiag.model.work import CHIP_WIDE, Work

# Shares are all that is known of a launch without a duration; any length serves that dwarfs the launch cost.
NOMINAL_NS = 1e7
UNKNOWN_LAUNCH_NS = 2000.0
# Even the shortest kernel spends some of its time running.
MOST_LAUNCH_SHARE = 0.9
MOST_WAITING = 0.98
LEAST_SPREAD = 1e-4
# A queue holds a warp for its service time even when it is short, and loads meet some of it at any utilisation.
LIGHT_LOAD_SLOWDOWN = 1.5
# A shared load or an XU result takes about 30 cycles to come back, and holds its pipe for 2.
SHORT_LATENCY_OVER_INTERVAL = 15.0
FULL, ROOMY = 0.95, 0.65
STARVED = 0.9
# Between short blocks, about a quarter of the warp slots stand empty.
USUAL_FILL = 0.75
# Texture fetches are not among the counted loads.
TEXTURED = 0.01
_STALL_SHARES = [(reason, f"stall_share_{reason}") for reason in STALL_REASONS]
_SHORT_PATH = ("lsu", "l1", "xu", "adu", "fp64")


@dataclass(slots=True)
class Measured:
    """Everything that rules, projections and the reference need to know of one launch."""

    launch: Launch
    q: Quantities
    chip: Chip | None
    shape: Shape | None
    loads: dict[str, float]
    mix: dict[str, float]
    """Each math pipe's share of the instructions."""
    stalls: dict[str, float]
    """Each measured reason's share of all resident warp cycles."""
    duration_ns: float
    """NOMINAL_NS if unknown."""
    work: Work
    needed: dict[str, float]
    """Each unit's demand from its counters alone, before the measured time caps it."""
    scattered_write_ns: float = 0.0
    """The part of DRAM's demand that comes from opening a row for every small write."""
    modelled_ns: float = 0.0

    def load(self, *units: str) -> float:
        """The busiest of these units, as a share of what it can sustain on the SMs that have work."""
        bounds = self.work.bounds
        return max([bounds.get(unit, 0.0) for unit in units]) / (self.duration_ns - self.work.launch_ns)

    def busiest_load(self) -> float:
        return (self.work.floor_ns - self.work.launch_ns) / (self.duration_ns - self.work.launch_ns)

    def stall(self, *reasons: str) -> float:
        return sum([self.stalls.get(reason, 0.0) for reason in reasons])

    def time_ns(self, changed: Work) -> float:
        """The time of changed work, anchored on the measurement.

        What the model misses of this launch belongs to the work that fills its time, and leaves with that work.
        """
        modelled = changed.time_ns()
        residual = self.duration_ns / self.modelled_ns
        anchored: float = modelled * residual ** min(1.0, modelled / self.modelled_ns)
        return max(anchored, min(changed.floor_ns, self.duration_ns))


def measure(launch: Launch, q: Quantities, chip: Chip | None) -> Measured:
    loads = unit_loads(q, chip)
    known_ns = implied_duration_ns(q)
    ns = known_ns or NOMINAL_NS
    shape = launch_shape(q, chip)
    launch_ns = min(launch_cost_ns(q, chip), ns * MOST_LAUNCH_SHARE) if "duration_ns" in q else 0.0
    running_ns = ns - launch_ns
    needed = {unit: load * ns / sustained(unit, q, chip) for unit, load in loads.items()}
    demand = {unit: each if each < running_ns else running_ns for unit, each in needed.items()}
    # Pieces that merge in the L2 look the same, but then the launch is quicker than scattered ones would allow.
    scatter_ns = scattered_write_ns(q, chip) if known_ns and "dram" in loads else None
    if scatter_ns and demand["dram"] + scatter_ns <= running_ns:
        demand["dram"] += scatter_ns
    else:
        scatter_ns = 0.0
    # No SM can be busier than it is active.
    busiest_sm_unit = max([each for unit, each in demand.items() if unit not in CHIP_WIDE], default=0.0)
    spread = max(_spread(q, shape, ns / running_ns), busiest_sm_unit / running_ns)
    work = Work(demand, {}, launch_ns, spread, asynchronous=is_asynchronous(q, launch))
    stalls = {reason: q[name] for reason, name in _STALL_SHARES if name in q}
    found = Measured(
        launch, q, chip, shape, loads, instruction_shares(q, loads, chip), stalls, ns, work, needed, scatter_ns
    )
    if has_stalls(found):
        _delays_from_stalls(found, known_ns is not None)
    else:
        work.delay = {"unseen": unexplained_ns(found) * work.spread * _slack(found)}
    if shape and "achieved_warps" in q and found.load("dispatch") >= STARVED:
        # The SMs are short of blocks, not slow: with their slots filled, the same waits would overlap.
        filled = min(1.0, q["achieved_warps"] / (USUAL_FILL * shape.resident_warps))
        work.delay = {kind: each * filled for kind, each in work.delay.items()}
    found.modelled_ns = max(work.time_ns(), ns * LEAST_SPREAD)
    return found


def has_stalls(found: Measured) -> bool:
    """The measured reasons account for most of the warps' time."""
    return sum(found.stalls.values()) > 0.5


def launch_cost_ns(q: Quantities, chip: Chip | None) -> float:
    """The front end runs on the SM clock, so a locked clock stretches it."""
    if chip is None:
        return UNKNOWN_LAUNCH_NS
    return chip.launch_ns * (max(1.0, chip.boost_mhz * 1e6 / q["sm_hz"]) if chip.boost_mhz and "sm_hz" in q else 1)


def ns_per_cycle(q: Quantities, chip: Chip | None) -> float | None:
    hz = q.get("sm_hz") or (chip and chip.boost_mhz and chip.boost_mhz * 1e6)
    return NS_PER_S / hz if hz else None


def unexplained_ns(found: Measured) -> float:
    """The latency that, beside the units' demand, gives the measured time."""
    work, running_ns = found.work, found.duration_ns - found.work.launch_ns
    exponent = work.exponent()
    throughput = work.throughput_ns
    own = min(work.delay.get("issue", 0.0) / work.spread, throughput)
    return float(max(running_ns**exponent - throughput**exponent + own**exponent, 0.0) ** (1 / exponent))


def _spread(q: Quantities, shape: Shape | None, launch_allowance: float) -> float:
    if "active_share" in q:
        measured = q["active_share"] * launch_allowance
        if "active_cycles_max" in q and "active_cycles" in q:
            measured = max(measured, q["active_cycles"] / q["active_cycles_max"])
        return max(LEAST_SPREAD, min(1.0, measured))
    return max(LEAST_SPREAD, shape.spread) if shape else 1.0


def _delays_from_stalls(found: Measured, timed: bool) -> None:
    """By Little's law a reason's share of the warps' time is its share of the run time. Queueing is left out."""
    work, q, chip = found.work, found.q, found.chip
    active_ns = (found.duration_ns - work.launch_ns) * work.spread
    warps = q.get("achieved_warps") or (chip.max_warps * q.get("achieved_occupancy", 0.0) if chip else 0.0)
    short = found.stall("short_scoreboard") * active_ns * _unqueued(found, _SHORT_PATH)
    if warps and "xu" in found.loads:
        busy_ns = sum([work.demand.get(unit, 0.0) for unit in _SHORT_PATH])
        short = min(short, SHORT_LATENCY_OVER_INTERVAL * busy_ns / warps)
    work.delay = {
        "issue": found.stalls.get("selected", max(0.0, 1 - sum(found.stalls.values()))) * active_ns,
        "fixed": found.stall("wait", "dispatch_stall", "branch_resolving", "imc_miss", "misc", "membar") * active_ns,
        "short": short,
        "memory": found.stall("long_scoreboard") * active_ns,
        "fetch": found.stall("no_instruction") * active_ns,
    }
    work.waiting = min(found.stall("barrier", "sleeping"), MOST_WAITING)

    # The wait for loads is latency and queueing in one. The loads that a warp makes bracket the latency.
    waited = work.delay["memory"]
    least, most = 0.0, waited
    loads, cycle = delays.loads_per_warp(q), ns_per_cycle(q, chip)
    if timed and chip and chip.sms and cycle and warps and loads is not None:
        in_turn = q["warps_launched"] / chip.sms / warps
        likely, all_in_turn, one = (
            sum(delays.trip_ns(trips, q, chip, cycle))
            for trips in (delays.likely_trips(q, loads), loads, min(loads, 1))
        )
        least = min(waited, likely * in_turn)
        if found.loads.get("tex", 0.0) < TEXTURED:
            most = min(waited, all_in_turn * in_turn * LIGHT_LOAD_SLOWDOWN)
        work.shortest_ns = min(one, found.duration_ns - work.launch_ns)
    others = sum(work.delay.values()) - waited
    fitting = unexplained_ns(found) * work.spread * (1 - work.waiting) - others
    work.delay["memory"] = least + max(0.0, min(most, fitting) - least) * _slack(found)


def _unqueued(found: Measured, path: tuple[str, ...]) -> float:
    """The fuller a path, the more of the wait for its results is queueing, which the demand already covers."""
    return 1 - min(1.0, found.load(*path)) ** 2


def _slack(found: Measured) -> float:
    """How far time that no unit explains is latency. Beside a nearly full unit it is that unit's own inefficiency."""
    busiest = found.busiest_load()
    return min(1.0, max(0.0, (FULL - busiest) / (FULL - ROOMY)))
