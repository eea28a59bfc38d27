"""The user's own ncu."""

import os
import shutil
from pathlib import Path


def find_ncu() -> Path | None:
    found = shutil.which(os.environ.get("NCUDIAG_NCU") or "ncu")
    return Path(found) if found else None
