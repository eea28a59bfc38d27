"""One DRAM channel: what bursts, rows, the activation limit, refresh and turnaround leave of its peak."""

from math import ceil

from ncudiag.chips.chip import Chip

BURST_BYTES = 32
ACTIVATES_PER_WINDOW = 4
# Where the export gives no memory clock: HBM and GDDR channels of the last ten years all move 14 to 36 bytes a ns.
TYPICAL_CHANNEL_BYTES_PER_NS = 24.0


def fetched_bytes(chip: Chip, chunk_bytes: float) -> float:
    """What DRAM moves for an aligned chunk: the L2 fetches whole units, 64 bytes on recent chips."""
    unit = chip.dram["fetch_bytes"]
    return max(1, ceil(chunk_bytes / unit)) * unit


def efficiency(chip: Chip, chunk_bytes: float, write_share: float = 0.0) -> float:
    """The share of the peak that the bus reaches on scattered chunks, counting every byte moved, as ncu does.

    Of those bytes, `chunk_bytes / fetched_bytes(chip, chunk_bytes)` were asked for.
    """
    moved = fetched_bytes(chip, min(chunk_bytes, 1 << 30))
    per_row = moved / ceil(moved / chip.dram["row_bytes"])
    open_rows = per_row / _bytes_per_ns(chip) / (chip.dram["four_activate_ns"] / ACTIVATES_PER_WINDOW)
    return min(_streaming(chip, write_share), open_rows * chip.dram_read_efficiency)


def _streaming(chip: Chip, write_share: float) -> float:
    """The bus turns around most often when reads and writes are even."""
    turning = 2 * max(0.0, min(write_share, 1 - write_share))
    return chip.dram_read_efficiency + turning * (chip.dram_efficiency - chip.dram_read_efficiency)


def _bytes_per_ns(chip: Chip) -> float:
    if not chip.memory_mhz:
        return TYPICAL_CHANNEL_BYTES_PER_NS
    return 2 * chip.memory_mhz / 1e3 * chip.dram["channel_bits"] / 8
