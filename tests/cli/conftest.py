import pytest
from click.testing import CliRunner

from ncudiag.cli.main import main


@pytest.fixture
def cli(tmp_path, monkeypatch):
    """Run a command in an empty folder. An unexpected exception fails the test, as a traceback would a user."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("NCUDIAG_TRACEBACK", "1")
    for name in ("NCUDIAG_DB", "COLUMNS"):
        monkeypatch.delenv(name, raising=False)
    return lambda *words, **options: CliRunner().invoke(main, list(map(str, words)), catch_exceptions=False, **options)
