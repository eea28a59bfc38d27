"""A board's rates, latencies and limits."""

from collections.abc import Mapping
from dataclasses import dataclass, field


@dataclass(frozen=True, slots=True)
class Chip:
    """One board. A figure that neither its file nor the export gives is None."""

    name: str
    """What `--chip` takes: `h100`."""
    title: str
    """What people call it: `H100 SXM`."""
    architecture: str
    compute_capability: tuple[int, int]
    sms: int | None
    schedulers: int
    issue_width: int
    """Instructions that one scheduler can issue in a cycle."""
    base_mhz: float | None
    boost_mhz: float | None
    memory_mhz: float | None
    bus_bits: int | None
    l2_bytes: int | None
    dram_efficiency: float
    """The share of the DRAM peak that a long stream of reads and writes reaches."""
    dram_read_efficiency: float
    """The same for reads alone, which never turn the bus around."""
    lanes: Mapping[str, float]
    """Thread instructions per clock per SM: fp32, fp16, fp64, fp64_convert, alu, imad, xu, shuffle."""
    latency: Mapping[str, float]
    """Idle latency in SM cycles: fp32, fp16, fp64, alu, imad, xu, shuffle, tensor, shared, l1, l2."""
    dram_latency_ns: float
    """Idle latency of a load that misses every cache, at the rated clocks."""
    launch_ns: float
    """What ncu measures for a kernel that does nothing, at the rated clock."""
    tensor_flops: Mapping[str, float]
    """Dense FLOP per clock per SM: fp16, fp16_acc16, bf16, tf32, fp8, int8, fp4, fp64, where the board has them."""
    max_warps: int
    max_blocks: int
    shared_bytes: int
    cluster_sms: Mapping[int, int] = field(default_factory=dict)
    """SMs that clusters of a given size can use, where that is fewer than all."""
    assumed: tuple[str, ...] = ()
    """What had to be guessed about this board, as sentences."""

    def dram_bytes_per_second(self, memory_mhz: float | None = None) -> float | None:
        """The peak: two transfers a clock over the whole bus."""
        mhz = memory_mhz or self.memory_mhz
        return 2 * mhz * 1e6 * self.bus_bits / 8 if mhz and self.bus_bits else None
