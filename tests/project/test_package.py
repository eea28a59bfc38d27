import ast
import os
import subprocess
import sys
import zipfile
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[2]
# Each core package, and the others that it may import beside the plain value types.
MAY_IMPORT = {
    "metrics": set(),
    "read": {"metrics"},
    "chips": {"metrics"},
    "model": {"chips", "metrics"},
    "rules": {"model", "chips", "metrics"},
}
VALUES = {"launch", "results", "errors", "bundled", "version"}


@pytest.mark.parametrize("package", MAY_IMPORT)
def test_imports_point_one_way(package):
    imported = {
        node.module.split(".")[1]
        for path in (ROOT / "ncudiag" / package).rglob("*.py")
        for node in ast.walk(ast.parse(path.read_text(encoding="utf-8")))
        if isinstance(node, ast.ImportFrom) and node.module.startswith("ncudiag.")
    }
    assert imported
    assert imported <= {package, *MAY_IMPORT[package], *VALUES}


def test_the_wheel_runs_the_demo_outside_the_checkout(tmp_path):
    subprocess.run([sys.executable, "-m", "hatchling", "build", "-t", "wheel", "-d", tmp_path], cwd=ROOT, check=True)
    with zipfile.ZipFile(next(tmp_path.glob("*.whl"))) as wheel:
        wheel.extractall(tmp_path / "site")
    options = {"cwd": tmp_path, "env": os.environ | {"PYTHONPATH": str(tmp_path / "site")}, "text": True}
    samples = subprocess.check_output(
        [sys.executable, "-c", "import ncudiag; print(ncudiag.SAMPLE_REPORTS)"], **options
    )
    assert Path(samples.strip()).is_relative_to(tmp_path)
    assert "Bank conflicts" in subprocess.check_output([sys.executable, "-m", "ncudiag", "demo"], **options)
