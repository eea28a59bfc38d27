"""The hardware units that work is asked of and that warps wait on."""

from typing import NamedTuple


class Unit(NamedTuple):
    title: str
    group: str
    """The part of the chip: scheduler, math, l1, l2, dram or control."""


UNITS = {
    "issue": Unit("issue slots", "scheduler"),
    "fma": Unit("FMA pipe", "math"),
    "imad": Unit("FMA-heavy pipe", "math"),
    "alu": Unit("ALU pipe", "math"),
    "fp16": Unit("FP16 pipe", "math"),
    "fp64": Unit("FP64 pipe", "math"),
    "xu": Unit("XU pipe", "math"),
    "tensor": Unit("tensor cores", "math"),
    "uniform": Unit("uniform datapath", "math"),
    "lsu": Unit("load/store pipe", "l1"),
    "tex": Unit("texture unit", "l1"),
    "tma": Unit("bulk copy engine", "l1"),
    "l1": Unit("L1/shared data path", "l1"),
    "adu": Unit("constant and address unit", "l1"),
    "crossbar": Unit("L1-to-L2 request path", "l2"),
    "l2": Unit("L2 cache", "l2"),
    "atomic": Unit("L2 atomic units", "l2"),
    "dram": Unit("DRAM", "dram"),
    "dispatch": Unit("block dispatcher", "control"),
    "branch": Unit("branch unit", "control"),
    "barrier": Unit("block barrier", "control"),
    "icache": Unit("instruction cache", "control"),
    "software": Unit("the program itself", "control"),
}
