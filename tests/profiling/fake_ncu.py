"""Stands in for ncu: runs the program, and replays a real export as its report. Messages are worded as 2025.3's.

$FAKE_NCU is a JSON object: `log` adds lines to the log, `kernels: false` leaves no report, `damaged: true` one that
cannot be imported. The arguments of a profiling call are saved in calls.json.
"""

import json
import os
import subprocess
import sys
from pathlib import Path

SAMPLE = Path(__file__).resolve().parents[2] / "sample_reports" / "transpose-unpadded"
MAGIC = b"NVR\0"
PAGES = {"raw": ".raw.csv", "sass": ".sass.csv", "cuda,sass": ".source.csv"}

words = sys.argv[1:]
plan = json.loads(os.environ.get("FAKE_NCU", "{}"))


def value(option):
    return words[words.index(option) + 1]


def export():
    if plan.get("damaged"):
        sys.exit("==ERROR== Failed to load report file.")
    page = value("--print-source" if "--print-source" in words else "--page")
    if page == "session":
        command = Path(value("--import")).read_bytes().removeprefix(MAGIC).decode()
        print(f'Launch Settings\n"Launch Attribute","Value"\n"Profiler Command Line","{command} "')
    elif page in PAGES:
        sys.stdout.buffer.write(SAMPLE.with_suffix(PAGES[page]).read_bytes())


def collect():
    Path("calls.json").write_text(json.dumps(words))
    end = words.index("--export") + 2
    with Path(value("--log-file") if "--log-file" in words else "ncu.log").open("w", buffering=1) as log:
        print("==WARNING== Note: Running with unmodified GPU clocks.", file=log)
        if plan.get("kernels", True):
            print('==PROF== Profiling "transpose_tiled" - 0: 0%....50%....100% - 21 passes', file=log)
        try:
            status = subprocess.run(words[end:]).returncode
        except KeyboardInterrupt:
            status = 130
        for line in plan.get("log", ()):
            print(line, file=log)
        if status not in (0, 130):
            print(f"==ERROR== The application returned an error code ({status}).", file=log)
    if plan.get("kernels", True):
        report = "%".join(part.replace("%p", str(os.getpid())) for part in value("--export").split("%%"))
        Path(report).write_bytes(MAGIC + " ".join(["ncu", *words[:end]]).encode())
    sys.exit(status)


export() if "--import" in words else collect()
