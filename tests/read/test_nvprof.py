import pytest

from tests.read import exports
from tests.read.exports import DURATION, values

METRICS = {"gld_efficiency": 12.5, "dram_read_throughput": 2 * 2**30, "dram_utilization": 2}
TIMES = """==77== Profiling result:
"Type","Time(%)","Time","Calls","Avg","Min","Max","Name"
,%,ms,,us,us,us,
"GPU activities",60.000000,1.200000,5,240.125000,200.000000,300.000000,"scale(float*, int)"
"GPU activities",40.000000,0.800000,1,800.000000,800.000000,800.000000,"[CUDA memcpy HtoD]"
"API calls",100.000000,9.000000,1,9000.000000,9000.000000,9000.000000,"cudaMalloc"
"""
TIMES_TEXT = """==77== Profiling result:
            Type  Time(%)      Time     Calls       Avg       Min       Max  Name
 GPU activities:   40.00%  800.00us         1  800.00us  800.00us  800.00us  [CUDA memcpy HtoD]
                   60.00%  1.2000ms         5  240.125us  200.00us  300.00us  scale(float*, int)
      API calls:   90.00%  9.0000ms         1  9.0000ms  9.0000ms  9.0000ms  cudaMalloc
                   10.00%  1.0000ms         1  1.0000ms  1.0000ms  1.0000ms  cudaFree
"""
OLD_TIMES_TEXT = """==77== Profiling result:
Time(%)      Time     Calls       Avg       Min       Max  Name
100.00%  1.2000ms         5  240.125us  200.00us  300.00us  scale(float*, int)

==77== API calls:
Time(%)      Time     Calls       Avg       Min       Max  Name
100.00%  9.0000ms         1  9.0000ms  9.0000ms  9.0000ms  cudaMalloc
"""
TRACE = """"Start","Duration","Grid X","Grid Y","Grid Z","Block X","Block Y","Block Z","Registers Per Thread",\
"Static SMem","Dynamic SMem","Size","Device","Context","Stream","Name"
ms,us,,,,,,,,KB,B,MB,,,,
1.000000,9.000000,,,,,,,,,,4.000000,"Tesla P100 (0)","1","7","[CUDA memcpy HtoD]"
2.000000,17.500000,96,2,1,128,1,1,24,4.000000,0,,"Tesla P100 (0)","1","7","scale(float*, int) [114]"
"""
TRACE_TEXT = """   Start  Duration  Grid Size  Block Size  Regs*  SSMem*  DSMem*  Size  Device  Context  Stream  Name
1.0000ms  9.0000us         -          -   -         -   -  4.0MB  Tesla P100 (0)  1  7  [CUDA memcpy HtoD]
2.0000ms  17.500us  (96 2 1)  (128 1 1)  24  4.0000KB  0B      -  Tesla P100 (0)  1  7  scale(float*, int) [114]
"""


@pytest.mark.parametrize("text", [exports.NVPROF, exports.NVPROF_TEXT])
def test_a_summary_of_metrics(read, text):
    run = read(text)
    launch = run.launches[0]
    assert (values(run), run.capture.producer, run.units["dram_read_throughput"]) == ([METRICS], "nvprof", "byte/s")
    assert (launch.kernel, launch.device, launch.invocations) == ("scale(float*, int)", "Tesla P100-PCIE-16GB", 5)


def test_metrics_for_each_launch(read):
    run = read(
        '"Device","Context","Stream","Kernel","Correlation_ID","gld_efficiency","dram_read_throughput",'
        '"dram_utilization"\n,,,,,%,MB/s,\n'
        + '"Tesla P100 (0)","1","7","_Z5scalePfi",9,12.500000,2048.0,"Low (2)"\n'
        * 2
    )
    assert values(run) == [METRICS, METRICS]


@pytest.mark.parametrize("text", [TIMES, TIMES_TEXT, OLD_TIMES_TEXT])
def test_times_leave_out_copies_and_api_calls(read, text):
    run = read(text)
    assert (values(run), run.launches[0].invocations) == ([{DURATION: 240_125}], 5)


@pytest.mark.parametrize("text", [TRACE, TRACE_TEXT])
def test_a_trace(read, text):
    (launch,) = read(text).launches
    assert (launch.kernel, launch.grid, launch.device) == ("scale(float*, int)", (96, 2, 1), "Tesla P100")
    assert launch.metrics == {
        DURATION: 17_500,
        "launch__registers_per_thread": 24,
        "launch__shared_mem_per_block_static": 4096,
        "launch__shared_mem_per_block_dynamic": 0,
    }


def test_events_metrics_and_times_merge(read):
    events = (
        "==77== Event result:\nInvocations      Event Name   Min   Max   Avg  Total\n"
        'Device "Tesla P100-PCIE-16GB (0)"\n    Kernel: scale(float*, int)\n   5  warps_launched  10  30  20  100\n\n'
    )
    assert values(read(events + exports.NVPROF_TEXT, TIMES)) == [METRICS | {"warps_launched": 20, DURATION: 240_125}]


def test_the_two_profilers_do_not_merge(refusal):
    assert "from nvprof" in refusal(exports.raw(), exports.NVPROF)
