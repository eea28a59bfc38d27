from ncudiag.metrics.catalogue import SECTOR_BYTES, SECTORS_PER_LINE
from ncudiag.model.loads import SCATTERED_SECTORS, scattered_chunk_bytes, sustained
from ncudiag.model.measured import Measured
from ncudiag.model.work import Change
from ncudiag.rules.changes import loaded, remaining, scaled
from ncudiag.rules.rule import COUNTED, ESTIMATED, Detection, Rule
from ncudiag.rules.source import by_stall

MOSTLY_MISSES = 0.5
ADVICE = (
    "Make the unit of randomness larger: sort or bucket the indices, or keep what is used together in runs of 256 "
    "bytes or more."
)
TRITON = "Gather and scatter whole rows of 256 bytes or more, or sort the indices first."


def check(found: Measured) -> Detection | None:
    return _reads(found) or _writes(found)


def _writes(found: Measured) -> Detection | None:
    if not found.scattered_write_ns:
        return None
    q = found.q
    written, requests, reads = q["l2_write_sectors"], q["l2_write_requests"], q["l2_read_requests"]
    lookups = (written / SECTORS_PER_LINE + reads) / (requests + reads)
    return Detection(
        (
            f"Writes reach the L2 in pieces of {SECTOR_BYTES * written / requests:.0f} bytes, and DRAM is too slow "
            "for a stream.",
        ),
        ADVICE,
        Change({"dram": remaining(found.scattered_write_ns, found.work.demand["dram"]), "l2": min(1.0, lookups)}),
        ESTIMATED,
        TRITON,
    )


def _reads(found: Measured) -> Detection | None:
    q = found.q
    requests, read = q["l2_read_requests"], q["l2_read_sectors"]
    # The L2 counts the unwanted half of a 64-byte fetch as a miss too.
    missed = min(q["l2_read_miss_sectors"], read)
    if not (missed and requests and read and q["dram_read_bytes"]) or missed < MOSTLY_MISSES * read / SECTORS_PER_LINE:
        return None
    overfetched = scattered_chunk_bytes(q) is not None
    # Narrow loads also ask for few sectors at a time, but with one request each.
    split = requests > 2 * q.get("load_requests", requests) and read / requests <= SCATTERED_SECTORS
    if not (overfetched or (split and missed >= MOSTLY_MISSES * read)):
        return None
    total = q["dram_read_bytes"] + q.get("dram_write_bytes", 0.0)
    unused = max(0.0, q["dram_read_bytes"] - missed * SECTOR_BYTES)
    streaming = found.chip.dram_efficiency if found.chip else 1.0
    dram = remaining(unused, total) * min(1.0, sustained("dram", q, found.chip) / streaming)
    writes = q.get("l2_write_requests", 0.0)
    lookups = (read / SECTORS_PER_LINE + writes) / (requests + writes)
    evidence = [f"Reads reach the L2 in pieces of {SECTOR_BYTES * read / requests:.0f} bytes, and most miss."]
    if overfetched:
        evidence.append(
            f"DRAM delivers {q['dram_read_bytes'] / SECTOR_BYTES / missed:.1f} times the bytes that missed."
        )
    return Detection(
        tuple(evidence),
        ADVICE,
        Change({"dram": dram} | scaled(min(1.0, lookups), "l2", "crossbar")),
        COUNTED if overfetched else ESTIMATED,
        TRITON,
    )


RULE = Rule(
    "dram-locality",
    "Scattered DRAM access",
    check,
    needs=(("l2_read_miss_sectors", "l2_read_requests", "l2_read_sectors", "dram_read_bytes"),),
    uses=("load_requests", "l2_write_requests", "dram_write_bytes"),
    only_if=loaded("dram", "l2"),
    explains=("memory-latency", "low-occupancy"),
    locate=by_stall("long_scoreboard"),
    what="Reads or writes use whole sectors, but each lies at a different place.",
    why="DRAM fetches at least 64 bytes at a time and can open only so many rows a second, and the L2 spends a "
    "lookup on every piece.",
    fix="Sort or bucket the indices, or lay the data out so that what is read together lies together.",
)
