"""Starting this checkout's code from another folder, whether or not it is installed."""

import os
import sys
from pathlib import Path

ROOT = Path(__file__).resolve().parents[2]
TOOLKIT = [sys.executable, "-m", "toolkit"]


def environment() -> dict[str, str]:
    given = filter(None, os.environ.get("PYTHONPATH", "").split(os.pathsep))
    places = [str(ROOT), *(str(Path(each).resolve()) for each in given)]
    own = {"PYTHONPATH": os.pathsep.join(places), "PYTHONUNBUFFERED": "1"}
    return os.environ | own | {"MLFLOW_DISABLE_TELEMETRY": "true"}
