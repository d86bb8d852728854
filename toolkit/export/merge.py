"""Traces at several sizes, merged into one that holds for any.

A number that differs between the traces becomes a formula in the batch size and the length. What
differs in any other way was computed in untraced Python or NumPy code, and is refused.
"""

import itertools
import math
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from toolkit.backend import Array
from toolkit.errors import UserError
from toolkit.export.tracing import ForwardTrace, Step, StepOutput, refusal, trace

BATCH, LENGTH = "batch", "length"

_LARGE_BATCH = 4099
_LARGE_BATCH_VALUES = 5_000_000

Sizes: TypeAlias = Mapping[str, int]


@dataclass(frozen=True)
class Size:
    """A size that follows the free axes: a sum of terms, each a factor times some of them.

    `sample` is its value in one trace.
    """

    terms: tuple[tuple[int, tuple[str, ...]], ...]
    sample: int

    @property
    def name(self) -> str | None:
        """The name of the free axis that this size equals, if there is one."""
        return next((axis for axis in (BATCH, LENGTH) if self.terms == ((1, (axis,)),)), None)

    @property
    def follows_batch(self) -> bool:
        return any(BATCH in axes for _, axes in self.terms)


@dataclass(frozen=True)
class Repeated:
    """A constant array of free size: `values` broadcast to `shape`, as in np.zeros((len(x), 8))."""

    values: Array
    shape: tuple[int | Size, ...]


@dataclass(frozen=True)
class Counting:
    """An array of `shape` that counts from 0 to a free size, as np.arange(length) does."""

    count: Size
    shape: tuple[int | Size, ...]
    dtype: Any


class TracedModel(NamedTuple):
    """A model's steps in a form that holds for any size of its free axes.

    `axes` name the leading axes of the input, which are the free ones.
    """

    axes: tuple[str, ...]
    steps: list[Step]
    output: StepOutput


def trace_model(model: Callable[[Any], Any], example: Array, tokens: int) -> TracedModel:
    """Trace a model with a free batch size.

    The length of whole-number inputs, which are below `tokens`, is free if the model allows.
    """
    if example.dtype.kind == "i":
        pairs = [(2, example.shape[1]), (2, 2), (3, 2), (2, 3), (3, 3), (1, 1), (7, 5)]
        with suppress(UserError):
            return _traced_at([{BATCH: n, LENGTH: t} for n, t in pairs], model, example, tokens)
    return _traced_at([{BATCH: n} for n in (2, 3, 1, 7)], model, example, tokens)


def _traced_at(
    points: list[Sizes], model: Callable[[Any], Any], example: Array, tokens: int
) -> TracedModel:
    """Trace a model at each of some sizes, and at one large batch, and merge the traces."""
    random = np.random.default_rng(0)

    def trace_at(sizes: Sizes) -> ForwardTrace:
        shape = (*sizes.values(), *example.shape[len(sizes) :])
        whole = example.dtype.kind == "i"
        inputs = random.integers(tokens, size=shape) if whole else random.normal(size=shape)
        return trace(model, inputs.astype(example.dtype))

    traces = [trace_at(sizes) for sizes in points]
    # Code that treats large batches apart shows only in one.
    values = sum(math.prod(step.shape) for step in traces[-1].steps) // points[-1][BATCH]
    if (large := min(_LARGE_BATCH, _LARGE_BATCH_VALUES // values)) > points[-1][BATCH]:
        points = [*points, {**points[-1], BATCH: large}]
        traces.append(trace_at(points[-1]))
    return _TraceMerger(points).model(traces)


class _IrregularError(Exception):
    """Says that a value differs between the traces in a way that no formula gives."""


class _TraceMerger:
    """The merger of the traces that were taken at `points`.

    Each method takes one thing from every trace.
    """

    def __init__(self, points: Sequence[Sizes]) -> None:
        self._axes = tuple(points[0])
        counts = range(len(self._axes) + 1)
        self._terms = [each for n in counts for each in itertools.combinations(self._axes, n)]
        self._basis = np.array(
            [[math.prod(sizes[axis] for axis in term) for term in self._terms] for sizes in points]
        )

    def model(self, traces: Sequence[ForwardTrace]) -> TracedModel:
        outlines = [([step.function for step in each.steps], each.output) for each in traces]
        if any(outline != outlines[0] for outline in outlines):
            raise refusal(
                "",
                "it calls other ops for other batches. Replace Python's loops and branches over "
                "the examples with ops on the whole batch.",
            )
        steps = zip(*(each.steps for each in traces), strict=True)
        return TracedModel(self._axes, [self._step(each) for each in steps], traces[0].output)

    def _step(self, steps: Sequence[Step]) -> Step:
        try:
            parts = [(each.args, tuple(each.kwargs.values()), each.shape) for each in steps]
            args, named, shape = self._merged(parts)
        except _IrregularError:
            raise steps[0].refusal(
                "gets values that were worked out from the batch, or from its size, in plain "
                "Python or NumPy. Work them out with toolkit.ops."
            ) from None
        kwargs = dict(zip(steps[0].kwargs, named, strict=True))
        return steps[0]._replace(args=args, kwargs=kwargs, shape=shape)

    def _merged(self, items: Sequence[Any]) -> Any:
        """Give the one argument, or formula, that stands for an argument of every trace."""
        first = items[0]
        if any(type(each) is not type(first) for each in items):
            raise _IrregularError
        if all(each is first for each in items):
            return first
        if isinstance(first, np.ndarray):
            return self._array(items)
        if isinstance(first, slice):
            return slice(*self._merged([(each.start, each.stop, each.step) for each in items]))
        if isinstance(first, tuple | list):
            return self._sequence(items)
        if all(each == first for each in items):
            return first
        return self._size(items)

    def _sequence(self, items: Sequence[Any]) -> Any:
        if len(set(map(len, items))) > 1:
            raise _IrregularError
        kind = type(items[0])
        return getattr(kind, "_make", kind)(map(self._merged, zip(*items, strict=True)))

    def _size(self, numbers: Sequence[Any]) -> Size:
        """Fit whole numbers exactly as a formula in the free axes."""
        if not isinstance(numbers[0], int | np.integer):
            raise _IrregularError
        factors = np.linalg.lstsq(self._basis, np.array(numbers))[0].round().astype(np.int64)
        if not np.array_equal(self._basis @ factors, numbers):
            raise _IrregularError
        terms = zip(factors.tolist(), self._terms, strict=True)
        return Size(tuple(term for term in terms if term[0]), int(numbers[0]))

    def _array(self, arrays: Sequence[Array]) -> Any:
        """Recognise arrays as one constant, as `Repeated` or as `Counting`."""
        shape = self._merged([each.shape for each in arrays])
        core = arrays[0][(*(slice(1 if isinstance(n, Size) else None) for n in shape), ...)]
        if all(np.array_equal(each, np.broadcast_to(core, each.shape), True) for each in arrays):
            return arrays[0] if shape == arrays[0].shape else Repeated(core, shape)
        if all(np.array_equal(each.ravel(), np.arange(each.size)) for each in arrays):
            return Counting(self._size([each.size for each in arrays]), shape, arrays[0].dtype)
        raise _IrregularError
