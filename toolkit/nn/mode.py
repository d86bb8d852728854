"""Training mode. Outside it, dropout is off and batch norm uses its running statistics."""

import math
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from functools import partial
from typing import Any, Self, TypeAlias

import numpy as np

from toolkit.autodiff import Operand, value_of
from toolkit.autodiff.op import is_fusable
from toolkit.backend import Array, namespace, random
from toolkit.backend.cpu.jobs import kernels
from toolkit.backend.cuda.graph import being_captured
from toolkit.backend.cuda.steps import move_statistics
from toolkit.backend.recording import computed, current_recording, in_python
from toolkit.nn.module import Statistic

Observations: TypeAlias = list[tuple[Statistic, Array, float]]
"""Each statistic that a layer measured, with the measurement and its momentum."""

_CURRENT: ContextVar["TrainingPass | None"] = ContextVar("training", default=None)
training_pass = _CURRENT.get


class TrainingPass:
    """Training mode for one forward pass, over the part of a batch from `first_example` on.

    It hands out random keys, and collects in `observed` the statistics that layers measure.
    """

    def __init__(self, seed: int, step: int, first_example: int = 0) -> None:
        self.seed, self.step, self.first_example = seed, step, first_example
        self.observed: Observations = []
        self._draws = 0

    def __enter__(self) -> Self:
        self._token = _CURRENT.set(self)
        return self

    def __exit__(self, *exception: object) -> None:
        _CURRENT.reset(self._token)

    def again_at(self, step: int) -> "TrainingPass":
        """Make the pass of another step, whose random keys go on from this one's count."""
        other = TrainingPass(self.seed, step, self.first_example)
        other._draws = self._draws
        return other

    def next_key(self, purpose: str) -> Any:
        """Give the key of the pass's next draw, which is the same for every micro-batch.

        It is an integer. In a step that is recorded for replay, it is an array that holds one.
        """
        self._draws += 1
        seed, draw = self.seed, self._draws
        if program := being_captured() or current_recording():
            return program.of_step(lambda step: random.key(seed, purpose, step, draw), np.uint64)
        return random.key(seed, purpose, self.step, draw)


def noise(like: Operand) -> Operand:
    """Return standard normal noise in training mode, and zeros outside it.

    The noise depends only on the run's seed, the step, and each example's index in its batch. So a
    model that samples, as a VAE does with `mean + std * noise(mean)`, repeats and resumes exactly.

    Args:
        like: An array or tensor [N, ...], whose shape, dtype and device the noise gets.
    """
    if (current := training_pass()) is None:
        return like * 0
    values = value_of(like)
    first = current.first_example * math.prod(values.shape[1:])
    draw = partial(
        random.normal_at, current.next_key("noise"), first, values.size, namespace(values)
    )
    dtype, shape = values.real.dtype if values.dtype.kind in "fc" else np.float32, values.shape
    return computed(lambda: [draw().astype(dtype).reshape(shape)])[0]


def update_statistics(parts: Sequence[tuple[int, Observations]], unless: Array = None) -> None:
    """Move each statistic toward what the parts of a batch measured, weighed by their sizes.

    Nothing moves if `unless`, an int64 on the device, is not 0.
    """
    if len(parts) == 1:
        moves = [(statistic.data, x, momentum) for statistic, x, momentum in parts[0][1]]
        is_distinct = len({statistic for statistic, _, _ in parts[0][1]}) == len(moves)
        has_kernel = unless is not None or all(is_fusable(running) for running, _, _ in moves)
        if has_kernel and is_distinct and all(_suits_kernel(running, x) for running, x, _ in moves):
            if unless is not None:
                move_statistics(moves, unless)
            for running, x, momentum in moves if unless is None else ():
                kernels.channels.move(1, running.ravel(), x.ravel(), float(momentum))
            return
    in_python(partial(_move_plainly, parts, unless))


def _move_plainly(parts: Sequence[tuple[int, Observations]], unless: Array) -> None:
    """Do `update_statistics` without a kernel. A layer that ran twice updates twice."""
    measured: dict[tuple[Statistic, int, float], list[tuple[int, Array]]] = defaultdict(list)
    for size, observed in parts:
        uses: Counter[Statistic] = Counter()
        for statistic, value, momentum in observed:
            uses[statistic] += 1
            measured[statistic, uses[statistic], momentum].append((size, value))
    for (statistic, _, momentum), values in measured.items():
        total = sum(size for size, _ in values)
        move = momentum * (sum(size / total * value for size, value in values) - statistic.data)
        statistic.data += move if unless is None else namespace(move).where(unless, 0, move)


def _suits_kernel(running: Array, measured: Array) -> bool:
    is_alike = type(measured) is type(running) and measured.shape == running.shape
    return bool(is_alike and measured.dtype == np.float64 and measured.flags.c_contiguous)


@contextmanager
def training(seed: int = 0, step: int = 0) -> Iterator[None]:
    """A context manager for training mode, on one batch.

    Inside it, dropout is on and batch norm uses the batch's statistics. The running statistics are
    updated when it ends.

    Args:
        seed: The random seed, which decides the dropout masks together with `step`.
        step: The index of the batch.
    """
    with TrainingPass(seed, step) as whole:
        yield
    update_statistics([(1, whole.observed)])
