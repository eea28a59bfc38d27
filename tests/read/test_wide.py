"""The raw page, the GUI's exports, and tables that a script or a spreadsheet saved again."""

import csv
import io

import pandas as pd
import pytest

from ncudiag.read import read_run
from tests.read import exports
from tests.read.exports import BYTES, CAPTURES, CLOCK, CYCLES, DURATION, KERNEL, RAW_VALUES, details, raw, timed, values

NVTX = "thread Domain:Push/Pop_Range:PL_Type:PL_Value:CLR_Type:Color:Msg_Type:Msg"


def test_a_raw_page(read):
    run = read(raw())
    launch = run.launches[1]
    assert values(run) == RAW_VALUES
    assert (launch.id, launch.kernel, launch.grid, launch.block) == (1, KERNEL, (96, 2, 1), (128, 1, 1))
    assert (launch.compute_capability, launch.process, launch.stream, launch.invocations) == ("9.0", "app", 7, 1)
    assert run.units == {DURATION: "ns", BYTES: "byte", CYCLES: "cycle"}


def test_a_real_raw_page():
    run = read_run([CAPTURES / "h100" / "planted.raw.csv.xz"])
    assert (run.name, len(run.launches), run.launches[14].device) == ("planted", 103, "NVIDIA H100 80GB HBM3")
    assert run.launches[14].metrics[DURATION] == 332_160


@pytest.mark.parametrize("missing", ["", "n/a", "nan", "-nan", "no data", "-", "(!) n/a", "inf"])
def test_missing_is_never_zero(read, missing):
    run = read(raw(("12.50", missing, "0")))
    assert (values(run), run.launches[0].texts, run.warnings) == ([{DURATION: 12_500, CYCLES: 0}], {}, ())


def test_many_launches_behave_as_few(read):
    launch = read(raw(*[("12.50", "n/a", str(cycles)) for cycles in range(300)])).launches[-1]
    assert (dict(launch.metrics), len(launch.metrics)) == ({DURATION: 12_500, CYCLES: 299}, 2)
    assert BYTES not in launch.metrics and launch.metrics.get("other") is None


def test_prefixed_duplicates_unknown_metrics_and_high_hit_rates_are_kept(read):
    names = [
        f"pmsampling:{CYCLES}",
        f"SM_A.TriageCompute.{CYCLES}",
        CYCLES,
        "new__unit.sum",
        "lts__t_sector_hit_rate.pct",
    ]
    found = values(read(raw((1, 2, 3, 4, "104.5"), columns=[(name, "") for name in names])))
    assert found == [dict(zip(names, (1, 2, 3, 4, 104.5), strict=True))]


def test_instance_lists(read):
    basic, modified = "sass__inst_executed_per_opcode", "sass__inst_executed_per_opcode_with_modifier_all"
    columns = [(modified, ""), (basic, ""), (BYTES, "Kbyte"), ("inst_executed", "inst")]
    row = ("1,030 (F2F.F64.F32: 1,024; EXIT: 6)", "1,030 (F2F: 1,024; EXIT: 6)", "1.50 (1.00; 0.50)", "32.00; 8.00")
    launch = read(raw(row, columns=columns)).launches[0]
    assert launch.metrics == {modified: 1030, basic: 1030, BYTES: 1500, "inst_executed": 40}
    assert launch.opcodes == {"F2F.F64.F32": 1024, "EXIT": 6}


def test_nvtx_ranges_may_hold_colons(read):
    stack = (
        '4711  "<default domain>:step 1:none:none:none:none:none:none" "lib:aten::mm:none:none:RGB:0xff:ASCII:a::m" '
    )
    lines = [("ID", NVTX, "Kernel Name", DURATION), ("", "", "", "ns"), (0, stack, "k", 900), (1, "", "k", 900)]
    run = read("".join(exports.quoted(*line) + "\n" for line in lines))
    assert [launch.nvtx for launch in run.launches] == ["step 1/aten::mm", None]


def test_joined_exports_keep_every_launch_with_its_own_units(read):
    run = read(raw() + raw(("2.50",), columns=[(DURATION, "ms")]))
    assert [(launch.id, launch.metrics[DURATION]) for launch in run.launches] == [(0, 12_500), (1, 40_250), (2, 2.5e6)]
    assert "repeats launch IDs" in run.warnings[0]


def test_the_gui_has_a_column_for_each_launch(read):
    run = read(exports.GUI)
    launch = run.launches[1]
    assert values(run) == [{DURATION: 12_500, "inst_executed": 770}, {DURATION: 1_040_250, "inst_executed": 147_400}]
    assert (launch.id, launch.kernel, launch.grid) == (4, "triton_fused__to_copy_1", (8, 1, 1))
    assert (launch.device, launch.process) == ("NVIDIA H200", "python")


def test_the_guis_summary_mixes_decimal_marks(read):
    launch = read(
        "ID,Estimated Speedup [%],Function Name,Demangled Name,Duration [us],# Registers [register/thread],Grid Size\n"
        '0,0.00,scale_rows,scale_r..,"1.050,25",24,"   96,    2,    1"\n'
    ).launches[0]
    assert launch.metrics == {"Estimated Speedup": 0, DURATION: 1_050_250, "launch__registers_per_thread": 24}
    assert (launch.kernel, launch.grid) == ("scale_rows", (96, 2, 1))


def as_spreadsheet(text, delimiter):
    rows = list(csv.reader(io.StringIO(text)))
    width = max(map(len, rows))
    rows = [[cell.replace(".", ",") if cell.replace(".", "", 1).isdigit() else cell for cell in row] for row in rows]
    rows = [["Profile of Tuesday"], [], [cell.upper() for cell in rows[0]], [], *rows[1:], [], ["Total"]]
    saved = io.StringIO()
    csv.writer(saved, delimiter=delimiter).writerows(row + [""] * (width + 1 - len(row)) for row in rows)
    return saved.getvalue()


@pytest.mark.parametrize("page", [raw(), details(timed("12.50"), timed("1.25", "ms"))], ids=["raw", "details"])
@pytest.mark.parametrize(
    "resave",
    [
        *(lambda text, delimiter=delimiter: as_spreadsheet(text, delimiter) for delimiter in ";\t,"),
        lambda text: pd.read_csv(io.StringIO(text)).to_csv(),
        lambda text: pd.read_csv(io.StringIO(text)).drop(columns="ID").to_csv(index=False),
        lambda text: pd.read_csv(io.StringIO(text)).iloc[:, ::-1].to_csv(index=False, quoting=csv.QUOTE_ALL),
    ],
)
def test_saved_again(read, page, resave):
    def seen(run):
        return [(each.id, each.kernel, each.grid, each.compute_capability, each.metrics) for each in run.launches]

    again = read(resave(page))
    assert (seen(again), again.warnings) == (seen(read(page)), ())


def test_turned_on_its_side(read):
    assert values(read(pd.read_csv(io.StringIO(raw())).T.to_csv())) == RAW_VALUES


def test_a_table_without_units_is_in_base_units_and_says_so(read):
    run = read(f"Kernel Name,{DURATION},speedup\nscale,12500,1.125\n")
    assert values(run) == [{DURATION: 12_500, "speedup": 1.125}] and "states no units" in run.warnings[0]


@pytest.mark.parametrize("columns", [f"{DURATION}\nk,12.5", f"{DURATION},{CYCLES}\nk,800,1500000", f"{CLOCK}\nk,1.98"])
def test_scaled_values_that_lost_their_units_are_refused(refusal, columns):
    assert "lost its units" in refusal(f"Kernel Name,{columns}\n")


@pytest.mark.parametrize(("clock", "read_bytes"), [(6e9, 100), (1.5e9, 400)])
def test_kernels_grouped_by_a_script(read, clock, read_bytes):
    launch = read(f"Kernel Name,Count,{CLOCK},{BYTES}\nscale,4,{clock},400\n").launches[0]
    assert (launch.invocations, launch.metrics) == (4, {CLOCK: 1.5e9, BYTES: read_bytes})


def test_a_message_between_the_header_and_its_units(read):
    assert values(read(raw().replace("\n", "\n==PROF== Disconnected\nDone, exiting\n", 1))) == RAW_VALUES


def test_units_that_have_shifted_are_refused(refusal):
    assert "row of units" in refusal(raw().replace('"","us"', '"us"'))
