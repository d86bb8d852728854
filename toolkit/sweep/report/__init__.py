"""report.html."""

from collections.abc import Mapping
from typing import Any

from toolkit.tracking.folder import SweepFolder


def write_report(folder: SweepFolder, summary: Mapping[str, Any]) -> None:
    pass
