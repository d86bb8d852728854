"""Runs as rows of one table, read from their folders."""

import datetime
import operator
import re
from collections.abc import Callable, Iterable, Sequence
from fnmatch import fnmatchcase
from typing import Any, TypeAlias

from toolkit.errors import UserError, suggest
from toolkit.settings import dotted, spelled
from toolkit.storage.folders import RunFolder
from toolkit.storage.records import RunRecord, UploadRecord
from toolkit.system.files import shown

Row: TypeAlias = dict[str, Any]

FACTS = ("folder", "name", "status", "started", "seconds", "steps", "best_step", "mlflow_id")
_CONDITION = re.compile(r"([\w./-]+) *(!=|<=|>=|==|=|<|>) *(.*)", re.DOTALL)
_ORDERINGS: dict[str, Callable[[Any, Any], bool]] = {
    "<": operator.lt,
    "<=": operator.le,
    ">": operator.gt,
    ">=": operator.ge,
}


def row_of(folder: RunFolder) -> Row:
    """A run as one row: its `FACTS`, best metrics, config choices and dotted settings."""
    record, config, result = folder.read(RunRecord), folder.read_config(), folder.current_result()
    started = datetime.datetime.fromtimestamp(record.started)
    facts = (
        shown(folder.path),
        record.name,
        result.status,
        started.isoformat(" ", "seconds"),
        result.ended and round(result.ended - record.started, 1),
        result.steps,
        result.best_step,
        (sent := folder.read_if_any(UploadRecord)) and sent.run_id,
    )
    choices: Row = config.pop("choices")
    return dict(zip(FACTS, facts, strict=True)) | result.metrics | choices | dotted(config)


def is_condition(text: str) -> bool:
    return bool(_CONDITION.fullmatch(text))


def matching(rows: Sequence[Row], conditions: Iterable[str]) -> list[Row]:
    """The rows that meet all conditions: `key=a,b*` for values or patterns, `key!=a`, `key<x`."""
    tests = [_test(text, rows) for text in conditions]
    return [row for row in rows if all(test(row) for test in tests)]


def ordered(rows: Sequence[Row], key: str, descending: bool) -> list[Row]:
    """The rows sorted by a key. Those without it come last, and numbers before text."""
    require_column(key, rows)
    having = [row for row in rows if row.get(key) is not None]
    having.sort(
        key=lambda row: (0, row[key]) if _is_number(row[key]) else (1, spelled(row[key])),
        reverse=descending,
    )
    return having + [row for row in rows if row.get(key) is None]


def require_column(key: str, rows: Sequence[Row]) -> None:
    if rows and key not in (known := dict.fromkeys(name for row in rows for name in row)):
        raise UserError(f"no run has '{key}'. {suggest(key, known)}")


def _test(text: str, rows: Sequence[Row]) -> Callable[[Row], bool]:
    found = _CONDITION.fullmatch(text)
    assert found
    key, sign, wanted = found.groups()
    require_column(key, rows)
    if sign not in _ORDERINGS:
        options = [wanted, *wanted.split(",")]
        return lambda row: any(_equals(row.get(key), each) for each in options) != (sign == "!=")
    compare, number = _ORDERINGS[sign], _as_number(wanted)
    if number is None and any(_is_number(row.get(key)) for row in rows):
        raise UserError(f"expected a number after {key}{sign}, got '{wanted}'.")

    def holds(row: Row) -> bool:
        if (value := row.get(key)) is None:
            return False
        return compare(value, number) if _is_number(value) else compare(spelled(value), wanted)

    return holds


def _equals(value: Any, wanted: str) -> bool:
    if _is_number(value):
        return bool(value == _as_number(wanted))
    return spelled(value) == wanted or ("*" in wanted and fnmatchcase(spelled(value), wanted))


def _is_number(value: Any) -> bool:
    return isinstance(value, int | float) and not isinstance(value, bool)


def _as_number(text: str) -> float | None:
    try:
        return float(text)
    except ValueError:
        return None
