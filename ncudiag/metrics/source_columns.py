"""The source page's columns that analysis reads, under the keys of `Instruction.counters`."""

# Key -> the column's label, then its metric name (`--print-metric-name name`).
COUNTERS = {
    "samples": ("# Samples", "smsp__pcsamp_sample_buffer"),
    "executed": ("Instructions Executed", "inst_executed"),
    "thread_executed": ("Thread Instructions Executed", "thread_inst_executed"),
    "thread_working": ("Predicated-On Thread Instructions Executed", "thread_inst_executed_true"),
    "shared_wavefronts": ("L1 Wavefronts Shared", "memory_l1_wavefronts_shared"),
    "shared_wavefronts_ideal": ("L1 Wavefronts Shared Ideal", "memory_l1_wavefronts_shared_ideal"),
    "global_sectors": ("L2 Theoretical Sectors Global", "memory_l2_theoretical_sectors_global"),
    "global_sectors_ideal": ("L2 Theoretical Sectors Global Ideal", "memory_l2_theoretical_sectors_global_ideal"),
    "local_sectors": ("L2 Theoretical Sectors Local", "memory_l2_theoretical_sectors_local"),
}
