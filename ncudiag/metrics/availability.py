"""What to ask ncu for, so that a chip gives a set of quantities in few replay passes."""

from collections.abc import Iterable

from ncudiag.metrics.catalogue import CATALOGUE, STALL_REASONS

Capability = tuple[int, int]

SOURCE_SECTION = "SourceCounters"
"""The section with the counters of each instruction, and with the sampled stall reasons.

ncu passes over a hardware metric that the chip lacks, but gives up at an unknown name that has no suffix, as these
have. A section holds only what its own release knows.
"""
# Sampling gives every reason in the pass that the source lines need anyway. Counting them adds 7 passes on Hopper.
_SAMPLED = frozenset(f"stall_{reason}" for reason in STALL_REASONS)

_TURING, _A100, _ADA, _HOPPER, _B200 = {(7, 5)}, {(8, 0)}, {(8, 9)}, {(9, 0)}, {(10, 0)}
_AMPERE = _A100 | {(8, 6), (8, 7)}
_BLACKWELL_DATA_CENTRE = _B200 | {(10, 3), (11, 0)}
_BLACKWELL = _BLACKWELL_DATA_CENTRE | {(12, 0), (12, 1)}
_ALL = _TURING | _AMPERE | _ADA | _HOPPER | _BLACKWELL
# The others share the host's memory, and have no DRAM counters.
_DISCRETE = _ALL - {(8, 7), (11, 0), (12, 1)}

# The counters that not every architecture has, from `ncu --query-metrics --chips` of Nsight Compute 2025.4.
_ONLY_ON: dict[str, set[Capability]] = {
    **dict.fromkeys(("gpu__dram_throughput", "dram__throughput", "dram__bytes"), _DISCRETE),
    **dict.fromkeys(("dram__cycles_elapsed", "dram__cycles_active"), _DISCRETE),
    **{
        f"dram__{unit}_{spelling}{way}": chips
        for spelling, chips in (("", _DISCRETE - {(12, 0)}), ("op_", {(12, 0)}))
        for unit in ("bytes", "sectors")
        for way in ("read", "write")
    },
    "sm__pipe_fmaheavy_cycles_active": _ALL - _TURING - _A100,
    "sm__inst_executed_pipe_fp16": _TURING | _A100,
    "sm__inst_executed_pipe_fma_type_fp16": _ALL - _TURING - _A100,
    "sm__pipe_tc_cycles_active": _BLACKWELL_DATA_CENTRE,
    "sm__inst_executed_pipe_tensor_op_gmma": _HOPPER,
    "sm__pipe_tensor_op_dmma_cycles_active": _A100 | _HOPPER,
    "sm__pipe_tensor_subpipe_dmma_cycles_active": _B200,
    "sm__pipe_tma_cycles_active": _HOPPER | _BLACKWELL,
    "smsp__inst_executed_op_tma_ld": _HOPPER | _BLACKWELL,
    "smsp__inst_executed_op_ldgsts": _ALL - _TURING,
    **{
        f"sm__ops_path_tensor_src_{types}": chips
        for types, chips in {
            "fp16": _HOPPER,
            "fp16_dst_fp32": _ALL - _TURING - _HOPPER,
            "fp16_dst_fp16": _ALL - _HOPPER,
            "bf16_dst_fp32": _ALL - _TURING,
            "tf32_dst_fp32": _ALL - _TURING,
            "fp8": _ADA | _HOPPER,
            "fp8_sparsity_off": _ADA | _HOPPER,
            "fp4_fp6_fp8_dst_fp32": _B200 | {(11, 0)},
            "fp8_dst_fp32": _BLACKWELL - _B200 - {(11, 0)},
            "fp16_bf16_tf32_dst_fp32": _TURING,
            "fp4_dst_fp32": _BLACKWELL,
            "fp64": _ALL - _TURING,
            **dict.fromkeys(("fp16_dst_fp32_sparsity_off", "fp16_dst_fp16_sparsity_off"), _AMPERE | _ADA),
            **dict.fromkeys(("bf16_dst_fp32_sparsity_off", "tf32_dst_fp32_sparsity_off"), _AMPERE | _ADA),
        }.items()
    },
}


def metrics_to_collect(quantities: Iterable[str], compute_capability: Capability | None = None) -> list[str]:
    """The hardware metrics behind these quantities on one architecture, or on all where it is not known.

    The rest comes with `SOURCE_SECTION`, or describes the launch and the device, which ncu always records.
    """
    chips = [compute_capability] if compute_capability and compute_capability in _ALL else _ALL
    counted = [name for name in quantities if name not in _SAMPLED]
    return sorted({metric for name in counted for chip in chips if (metric := _metric_on(chip, name))})


def _metric_on(chip: Capability, quantity: str) -> str | None:
    for source in CATALOGUE[quantity].sources:
        counter, dot, _ = source.metric.partition(".")
        if dot and chip in _ONLY_ON.get(counter, _ALL):
            return source.metric
    return None
