from ncudiag.model.measured import Measured
from ncudiag.model.stalls import stall_sentence
from ncudiag.rules.changes import (
    fewer_instructions,
    may_use_shared,
    merged,
    remaining,
    scaled,
    shared_load_share,
    shared_part,
)
from ncudiag.rules.rule import GUESSED, Detection, Rule
from ncudiag.rules.source import by_opcode

# A 4 x 4 tile of results in registers, the smallest that is usual, reads each operand a quarter as often.
REUSE = 4.0
BUSY = 0.65
MOSTLY_SHARED = 0.6
# With this much arithmetic for each wavefront, the register tile is there already.
REUSED_ALREADY = 3.0


def check(found: Measured) -> Detection | None:
    q, part = found.q, shared_part(found)
    if found.work.asynchronous or part < MOSTLY_SHARED or found.load("l1", "lsu") < BUSY or not q["busy_shared"]:
        return None
    per_wavefront = found.loads.get("fma", 0.0) * (found.chip.schedulers if found.chip else 4) / q["busy_shared"]
    conflicts = (
        q["shared_wavefronts"] / q["shared_wavefronts_ideal"]
        if q.get("shared_wavefronts_ideal") and "shared_wavefronts" in q
        else 1
    )
    if per_wavefront * conflicts >= REUSED_ALREADY or q.get("shared_loads") == 0 == q.get("shared_matrix_loads", 0.0):
        return None
    # A larger tile for each thread is a larger one for the block, which also fetches less.
    return Detection(
        (
            f"Shared memory is {q['busy_shared']:.0%} busy, with {per_wavefront:.1f} FMAs for each wavefront.",
            *stall_sentence(found, "mio_throttle", "short_scoreboard"),
        ),
        "Reuse each shared value from registers: give every thread a tile of results (4 x 4 or more), and read 16 "
        "bytes at a time.",
        merged(
            fewer_instructions(found, shared_load_share(found) * (1 - 1 / REUSE)),
            {"l1": remaining(1 - 1 / REUSE, 1.0)} | scaled(1 / REUSE, "lsu"),
            scaled(1 / REUSE, "short", "memory"),
        ),
        GUESSED,
        "Use larger blocks for each warp (bigger BLOCK_M and BLOCK_N, or fewer warps).",
    )


RULE = Rule(
    "shared-bandwidth",
    "Shared memory traffic",
    check,
    needs=(("busy_shared", "busy_fma"),),
    uses=("shared_loads", "shared_matrix_loads", "instructions"),
    only_if=may_use_shared,
    explains=("barrier",),
    locate=by_opcode("LDS"),
    what="Conflict-free shared memory traffic fills the L1/shared data path.",
    why="An SM reads 128 bytes of shared memory a cycle and can do 128 FMAs, so an operand that is used once keeps "
    "the FMA pipe waiting.",
    fix="Keep a tile of results in each thread's registers, so that every value read is used several times.",
)
