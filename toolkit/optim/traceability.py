"""Refusing a stage that tracing cannot follow, or that it would silently get wrong."""

import traceback
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any, TypeAlias

import numpy as np

from toolkit.backend.compiler.symbols import Symbol, in_order
from toolkit.errors import UserError, listing

Trace: TypeAlias = Sequence[Mapping[Symbol, Symbol]]
"""The new value of each array and of each number that an update changes."""

_UNFUSED = "set backend.fused=false to run it as plain code"
# A draw with few outcomes may repeat by chance, so about this many tensors are traced again.
_TENSORS_TRACED = 64


@contextmanager
def explaining_untraceable() -> Iterator[None]:
    """Report a failure while tracing, with the user's line. Their rule has run on arrays by now."""
    try:
        yield
    except MemoryError:
        raise
    except Exception as error:
        frames = [frame for frame, _ in traceback.walk_tb(error.__traceback__)]
        own = [
            place
            for frame, place in zip(frames, traceback.extract_tb(error.__traceback__), strict=True)
            if frame.f_globals.get("__name__", "").partition(".")[0]
            not in ("toolkit", "numpy", "contextlib")
        ]
        where = f"{Path(own[0].filename).name}, line {own[0].lineno}: " if own else ""
        if isinstance(error, UserError):
            error.problem = where + error.problem
            raise
        what = f"`{own[0].line}`" if own and own[0].line else "this"
        raise UserError(
            f"{where}a fused stage cannot trace {what}. Write it with NumPy's functions on the "
            f"stage's own arguments, or {_UNFUSED}."
        ) from error


def require_repeatable(first: Trace, trace: Callable[[], Trace], stages: Sequence[str]) -> None:
    """Refuse an update whose trace is not the same each time. `stages` names the user's own.

    A trace keeps what does not come from its inputs as constants, so a random draw would be made
    once, and used in every update.
    """
    expected, tensors = _constants(first), len({each.owner for each in first[0]})
    for _ in range(max(1, _TENSORS_TRACED // max(tensors, 1))):
        if _constants(trace()) != expected:
            raise UserError(
                f"a fused stage cannot draw random numbers, or read anything else that changes "
                f"outside its state: {listing(stages)} would keep the first value for every "
                f"update. Draw with optim.random_normal or optim.random_uniform, or {_UNFUSED}."
            )


def _constants(trace: Trace) -> list[Any]:
    """The operations of a trace in order, each with a digest of the fixed values that it holds."""
    nodes = in_order(value for changes in trace for value in changes.values())
    return [
        (node.op, [*map(_digest, [node.payload] if node.op == "constant" else node.fixed)])
        for node in nodes
    ]


def _digest(value: Any) -> Any:
    if isinstance(value, int | float | np.ndarray | np.generic):
        return hash(np.asarray(value).tobytes())
    return repr(value) if isinstance(value, slice) else None
