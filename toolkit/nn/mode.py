"""Training mode. Outside it, dropout is off and batch norm uses its running statistics."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Self

from toolkit.backend import Array, random
from toolkit.nn.module import Statistic

_CURRENT: ContextVar["TrainingPass | None"] = ContextVar("training", default=None)
training_pass = _CURRENT.get


class TrainingPass:
    """One forward pass over the part of a batch that starts at `first_example`."""

    def __init__(self, seed: int, step: int, first_example: int = 0) -> None:
        self.seed, self.step, self.first_example = seed, step, first_example
        self.observed: list[tuple[Statistic, Array, float]] = []
        """Each statistic that a layer measured, with the measurement and its momentum."""
        self._draws = 0

    def __enter__(self) -> Self:
        self._token = _CURRENT.set(self)
        return self

    def __exit__(self, *exception: object) -> None:
        _CURRENT.reset(self._token)

    def next_key(self, purpose: str) -> int:
        """A key for each draw of the pass, which every part of the batch gets alike."""
        self._draws += 1
        return random.key(self.seed, purpose, self.step, self._draws)


def update_statistics(passes: Sequence[TrainingPass], shares: Sequence[float]) -> None:
    """Move each statistic toward what the parts of a batch measured, averaged by their shares."""
    merged: dict[tuple[int, Statistic, float], Array] = defaultdict(float)
    for part, share in zip(passes, shares, strict=True):
        for place, (statistic, value, momentum) in enumerate(part.observed):
            merged[place, statistic, momentum] += share * value
    for (_, statistic, momentum), value in merged.items():
        statistic.data += momentum * (value - statistic.data)


@contextmanager
def training(seed: int = 0, step: int = 0) -> Iterator[None]:
    """Training mode for one batch. Dropout's masks are a function of `seed` and `step`."""
    with TrainingPass(seed, step) as whole:
        yield
    update_statistics([whole], [1.0])
