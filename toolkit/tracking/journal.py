"""metrics.jsonl: one JSON object a line, only ever appended to."""

import json
import math
import time
from collections.abc import Mapping
from pathlib import Path
from typing import Any


def finite(metrics: Mapping[str, float]) -> dict[str, float]:
    """JSON has no NaN or infinity, and MLflow would show infinity as 1.8e308."""
    return {name: value for name, value in metrics.items() if math.isfinite(value)}


class Journal:
    """Lines are buffered until `flush`. Each is stamped now, so sending it twice is harmless."""

    def __init__(self, path: Path) -> None:
        self._file = path.open("a", encoding="utf-8")

    def append(self, step: int, metrics: Mapping[str, float]) -> None:
        self._file.write(json.dumps({"step": step, "time": time.time(), **finite(metrics)}) + "\n")

    def flush(self) -> None:
        self._file.flush()

    def close(self) -> None:
        self._file.close()


def read_journal(path: Path, offset: int = 0, limit: int = -1) -> tuple[list[dict[str, Any]], int]:
    """The whole lines from byte `offset` on, about `limit` bytes of them, and the next offset."""
    with path.open("rb") as file:
        file.seek(offset)
        lines = [line for line in file.readlines(limit) if line.endswith(b"\n")]
    return [json.loads(line) for line in lines], offset + sum(map(len, lines))
