"""Search spaces, and quasi-random points in them."""

import functools
import math
import warnings
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, TypeAlias

from toolkit.config.overrides import parse_interval
from toolkit.errors import UserError

Point: TypeAlias = dict[str, str]
"""For each key, a value as it would stand on the command line."""

RATE = "optimizer.lr"
EDGE = 0.08
"""A value that is within this share of an end of its range is at the edge."""
_DIGITS = 4
_DIMENSIONS = 16


@dataclass(frozen=True)
class Interval:
    """A range of numbers to search, on a linear or a logarithmic scale."""

    low: float
    high: float
    log: bool = False
    whole: bool = False

    def at(self, share: float) -> str:
        """The value that lies this share of the way through."""
        low, high = self._warped_ends
        value = low + share * (high - low)
        return self.spelled(math.exp(value) if self.log else value)

    def share_of(self, text: str) -> float:
        low, high = self._warped_ends
        return ((math.log(float(text)) if self.log else float(text)) - low) / (high - low)

    def spelled(self, value: float) -> str:
        """The value as text that is short enough to paste. The trial runs with this very number."""
        if self.whole:
            return str(int(min(max(round(value), self.low), self.high)))
        narrowness = max(abs(self.low), abs(self.high)) / (self.high - self.low)
        short = float(f"{value:.{_DIGITS + int(math.log10(max(narrowness, 1)))}g}")
        return repr(min(max(short, self.low), self.high))

    @property
    def extremes(self) -> list[str]:
        return [self.spelled(self.low), self.spelled(self.high)]

    @property
    def width(self) -> float:
        """The distance between the ends, on the range's own scale."""
        low, high = self._warped_ends
        return high - low

    def beyond(self, side: int, width: float) -> "Interval | None":
        """The range of this width that adjoins the lower end (-1) or the upper one (1), if any."""
        end = self.high if side > 0 else self.low
        far = end * math.exp(side * min(width, 99)) if self.log else end + side * width
        far = float(f"{far:.{_DIGITS}g}")
        if not (0 < side * (far - end) < math.inf and (far > 0 or not self.log)):
            return None
        return replace(self, low=min(end, far), high=max(end, far))

    def joined(self, other: Any) -> "Interval":
        """The smallest range that holds this one and another."""
        return replace(self, low=min(self.low, other.low), high=max(self.high, other.high))

    @property
    def _warped_ends(self) -> tuple[float, float]:
        ends = self.low - 0.5 * self.whole, self.high + 0.5 * self.whole
        return (math.log(ends[0]), math.log(ends[1])) if self.log else ends


@dataclass(frozen=True)
class Choice:
    """Separate values to search, each as it is written on the command line."""

    options: tuple[str, ...]

    def at(self, share: float) -> str:
        return self.options[min(int(share * len(self.options)), len(self.options) - 1)]

    @property
    def extremes(self) -> list[str]:
        return list(self.options)


Space: TypeAlias = dict[str, Interval | Choice]


def as_interval(key: str, text: str) -> Interval | None:
    """The interval that an override's value stands for, or None if it is something else."""
    if (found := parse_interval(text)) is None:
        return None
    low, high = found.start or 0, found.end or 0
    whole, log = isinstance(found.start, int), "log" in found.tags
    if found.tags - {"log"}:
        raise UserError(f"the only tag is log, got {min(found.tags - {'log'})}.", key)
    if not -math.inf < low < high < math.inf or (log and low <= 0):
        above = ", and above 0 for a logarithmic one" if log else ""
        raise UserError(f"an interval's ends must be finite and rising{above}, got {text}.", key)
    return Interval(float(low), float(high), log, whole)


def even_points(space: Space, count: int, seed: int) -> list[Point]:
    """The first points of a scrambled Sobol sequence, as `toolkit tune` tries them."""
    from scipy.stats import qmc

    keys = sorted(space, key=lambda key: (key != RATE, key))
    with warnings.catch_warnings(action="ignore"):  # About counts that are no power of 2.
        shares = qmc.Sobol(max(len(keys), 1), rng=seed % 2**64).random(count).tolist()
    rows = (dict(zip(keys, row, strict=False)) for row in shares)
    return [{key: each.at(row[key]) for key, each in space.items()} for row in rows]


def even_point(space: Space, number: int, seed: int, stream: int) -> Point:
    """One point of a scrambled Sobol sequence, of which each seed has many streams.

    It depends neither on how many are drawn, nor on any other space. The rate has the first
    coordinate, so that candidates try the same places in their own ranges of rates.
    """
    others = sorted(space.keys() - {RATE})
    dimensions, count = max(_DIMENSIONS, len(others) + 1), max(64, 1 << number.bit_length())
    row = _sobol(dimensions, count, seed % 2**64, stream)[number]
    shares = dict(zip([RATE, *others], row, strict=False))
    return {key: each.at(shares[key]) for key, each in space.items()}


@functools.lru_cache(64)
def _sobol(dimensions: int, count: int, seed: int, stream: int) -> list[list[float]]:
    from scipy.stats import qmc

    return list(qmc.Sobol(dimensions, rng=seed + (stream << 64)).random(count).tolist())


def central_point(points: Sequence[Point], space: Space) -> Point:
    """The medoid: that one of the points whose distances to the others have the least sum."""

    def distance(key: str, a: Point, b: Point) -> float:
        if isinstance(each := space[key], Interval) and key in a and key in b:
            return abs(each.share_of(a[key]) - each.share_of(b[key]))
        return a.get(key) != b.get(key)

    return min(points, key=lambda a: sum(distance(key, a, b) for key in space for b in points))


def edge_warning(key: str, value: str, searched: Interval) -> str:
    """The warning for a best value that is at the edge of its range."""
    side = "lower" if searched.share_of(value) < 0.5 else "upper"
    return (
        f"the best {key}, {value}, is at the {side} edge of its range ({searched.low:g} to "
        f"{searched.high:g}). A wider one may do better."
    )


def space_to_json(space: Space) -> dict[str, Any]:
    return {key: vars(each) for key, each in space.items()}


def space_from_json(stored: Mapping[str, Any]) -> Space:
    return {
        key: Choice(tuple(each["options"])) if "options" in each else Interval(**each)
        for key, each in stored.items()
    }
