from ncudiag.chips.occupancy import MAX_REGISTERS
from ncudiag.metrics.catalogue import SECTOR_BYTES
from ncudiag.model.limiter import integer_share
from ncudiag.model.measured import Measured
from ncudiag.model.stalls import stall_sentence
from ncudiag.rules.changes import fewer_instructions, merged, remaining, scaled
from ncudiag.rules.rule import COUNTED, ESTIMATED, Detection, Rule
from ncudiag.rules.source import by_opcode

LEAST_SHARE = 0.002
# An index is computed, scaled and added to the stack pointer; a spill's address is a constant.
INDEXING_INSTRUCTIONS = 3.0
SECTORS_PER_ACCESS = 4.0
SECTORS_PER_WAVEFRONT = 4.0
# Some of the integer work always has another purpose.
MOST_OF_INTEGER_WORK = 0.9


def check(found: Measured) -> Detection | None:
    q = found.q
    accesses, instructions = q["local_loads"] + q["local_stores"], q["instructions"]
    if accesses < LEAST_SHARE * instructions:
        return None
    spilled = q["spill_instructions"] > accesses / 2 if "spill_instructions" in q else None
    indexing = (
        0.0
        if spilled
        else min(INDEXING_INSTRUCTIONS * accesses / instructions, MOST_OF_INTEGER_WORK * (integer_share(found) or 0.0))
    )
    loads = q.get("local_load_sectors", SECTORS_PER_ACCESS * q["local_loads"])
    stores = q.get("local_store_sectors", SECTORS_PER_ACCESS * q["local_stores"])
    others = q.get("global_loads", 0.0) + q.get("global_stores", 0.0)
    other_sectors = q.get("load_sectors", SECTORS_PER_ACCESS * others) + q.get("store_sectors", 0.0)
    shared = SECTORS_PER_WAVEFRONT * q.get("shared_wavefronts_counted", 0.0)
    in_l2 = remaining(
        stores + q.get("local_load_miss_sectors", 0.0),
        q.get("l2_read_sectors", other_sectors) + q.get("l2_write_sectors", stores),
    )
    # Whatever DRAM moves beyond the global sectors can only be local memory.
    in_dram = remaining(q.get("dram_bytes", 0.0) - SECTOR_BYTES * other_sectors, q.get("dram_bytes", 0.0))
    lsu = remaining(accesses, accesses + others + q.get("shared_loads", 0.0) + q.get("shared_stores", 0.0))
    waits = remaining(q["local_loads"], q["local_loads"] + q.get("global_loads", 0.0))
    return Detection(
        (
            f"{accesses / instructions:.0%} of the instructions access local memory"
            + {True: ", as register spills.", False: ", and they are not spills.", None: "."}[spilled],
            *stall_sentence(found, "long_scoreboard", "lg_throttle"),
        ),
        _advice(spilled, int(q.get("registers", 0))),
        merged(
            fewer_instructions(found, accesses / instructions + indexing, indexing),
            {"l1": remaining(loads + stores, loads + stores + other_sectors + shared), "lsu": lsu, "dram": in_dram}
            | scaled(in_l2, "l2", "crossbar"),
            {"memory": waits},
        ),
        COUNTED if spilled else ESTIMATED,
        "The block does not fit the registers: use smaller blocks or more warps (see n_spills of the compiled kernel).",
    )


def _advice(spilled: bool | None, registers: int) -> str:
    indexed = "Index private arrays with constants only (unroll their loops), or move them to shared memory."
    if registers >= MAX_REGISTERS:
        return "All 255 registers are in use: keep fewer values alive, with a smaller tile for each thread."
    capped = f"Lift the cap of {registers} registers" if registers else "Lift the register cap"
    spills = f"{capped} (__launch_bounds__, -maxrregcount), even at the cost of occupancy."
    return spills if spilled else indexed if spilled is False else f"{indexed} If ptxas -v reports spills: {spills}"


RULE = Rule(
    "local-memory",
    "Local memory",
    check,
    needs=(("local_loads", "local_stores", "instructions"),),
    uses=(
        *("spill_instructions", "local_load_sectors", "local_store_sectors", "local_load_miss_sectors"),
        *("global_loads", "global_stores", "shared_loads", "shared_stores", "load_sectors", "store_sectors"),
    ),
    explains=("memory-latency", "integer", "dram-locality", "low-occupancy", "dependency-latency"),
    locate=by_opcode("LDL|STL"),
    what="Registers spill, or a private array is indexed at run time, and so lives in memory.",
    why="Every local store is written through to the L2, and loads come back at cache latency. It shows as L2 and "
    "DRAM traffic and as scoreboard stalls, none of which is a separate problem.",
    fix="Raise the register limit, shrink each thread's working set, or make array indices compile-time constants.",
)
