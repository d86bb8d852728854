"""Many points into a SQLite store at once.

Through MLflow a point takes a tenth of a millisecond, so a run that logs every step would lose a
good part of a core to the courier. These go straight into its table.
"""

import sqlite3
from collections.abc import Sequence
from contextlib import closing
from pathlib import Path

from mlflow.entities import Metric

_COLUMNS = ("key", "value", "timestamp", "step", "run_uuid", "is_nan")
_BUSY_SECONDS = 30


def insert_history(file: Path, run_id: str, points: Sequence[Metric]) -> Sequence[Metric]:
    """Insert all but each metric's last, which MLflow must log to know it for the latest.

    Returns the points that are left: all of them, if the table is not as this code knows it.
    """
    lasts = {point.key: point for point in points}
    rows = [
        (x.key, x.value, x.timestamp, x.step, run_id, 0) for x in points if x is not lasts[x.key]
    ]
    if not rows:
        return points
    address = f"{file.as_uri()}?mode=rw"
    with closing(sqlite3.connect(address, timeout=_BUSY_SECONDS, uri=True)) as store, store:
        if {column[1] for column in store.execute("PRAGMA table_info(metrics)")} != set(_COLUMNS):
            return points
        names = ", ".join(f'"{name}"' for name in _COLUMNS)
        store.executemany(
            f"INSERT INTO metrics ({names}) VALUES (?,?,?,?,?,?) ON CONFLICT DO NOTHING", rows
        )
    return list(lasts.values())
