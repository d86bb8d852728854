"""Finding the numbers that spoil standardising: outliers, missing-value codes, and skew."""

import re
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass

import numpy as np

from toolkit.backend import Array
from toolkit.errors import listing

_SAMPLE = 20_000
_FEWEST = 20
_MOST_WARNINGS = 5
# Outliers are at most this share of the values, beyond a gap of so many times the others' range.
_OUTLYING_SHARE, _GAP = 0.05, 4
# A new value is far out if it is this many times the training range away from it.
_FAR = 3
# Skew: the middle 80% of the values span less than this many standard deviations.
_SQUEEZED = 0.3
_MARK = re.compile(r"-?(9{2,}[78]?(\.9+)?|7{3,}|8{3,}|3276[78]|214748364[78])|-(1|9|[12]00+)|65535")


def ordered_sample(values: Array, size: int = _SAMPLE) -> Array:
    """Evenly spaced values, sorted and without NaN. The smallest and the largest are among them."""
    if len(values) > size:
        ends = np.fmin.reduce(values), np.fmax.reduce(values)
        values = np.append(values[:: -(-len(values) // size)], ends)
    return np.sort(values[~np.isnan(values)]).astype(np.float64)


def usual_range(ordered: Array) -> tuple[float, float]:
    """The smallest and the largest of sorted values, outliers aside."""
    return -_highest_usual(-ordered[::-1]), _highest_usual(ordered)


def assumed_range(mean: float, scale: float) -> tuple[float, float]:
    """A stand-in for the training range, for a model that has stored none."""
    return (-np.inf, np.inf) if (mean, scale) == (0, 1) else (mean - 5 * scale, mean + 5 * scale)


def is_far(values: Array, low: Array, high: Array) -> Array:
    """A mask of the values that are far outside a training range. A constant's scale is 1."""
    reach = _FAR * np.where(high > low, high - low, 10)
    return (values < low - reach) | (values > high + reach)


def first_few(warnings: Iterable[str]) -> list[str]:
    """The warnings of several columns, cut short where they would flood the terminal."""
    found = list(filter(None, warnings))
    rest = f"{len(found) - _MOST_WARNINGS:,} more column(s) have such values."
    return found if len(found) <= _MOST_WARNINGS + 1 else [*found[:_MOST_WARNINGS], rest]


@dataclass(frozen=True)
class Screening:
    """One column of numbers, with what it takes to word a warning about it.

    `place` says where a row stands in `source`. `marks` and `scaling` are the settings
    `data.missing` and `data.scaling`, or None where one has no effect on these numbers. `spell`
    gives a row's cell, if that is not its number.
    """

    subject: str
    values: Array
    source: str
    place: Callable[[int], str]
    marks: Sequence[str] | None = None
    scaling: str | None = None
    spell: Callable[[int], str] | None = None

    def for_training(self) -> str:
        """A warning about a missing-value code such as -999, skew or outliers, or else ''."""
        if len(ordered := ordered_sample(self.values)) < _FEWEST:
            return ""
        if (mark := _mark(ordered)) is not None:
            return self._warning(self.values == mark, "has what looks like a missing-value marker")
        if self.scaling not in (None, "standard"):
            return ""
        if usual_range(ordered) != (ordered[0], ordered[-1]):
            ordered = ordered_sample(self.values, len(self.values))  # A sample has wider gaps.
        low, high = usual_range(ordered)
        rest = ordered[(ordered >= low) & (ordered <= high)]
        if self.scaling and 0 < np.ptp(middle := _middle(rest)) < _SQUEEZED * rest.std():
            return self._skew_warning(middle)
        outlying = (self.values < low) | (self.values > high)
        return self._warning(outlying, f"is far from the other values{self._range(low, high)}")

    def against(self, low: float, high: float) -> str:
        """A warning of the values that are far outside a training range, or the empty text."""
        far = is_far(self.values, low, high)
        return self._warning(far, f"is far outside the training data{self._range(low, high)}")

    def _warning(self, odd: Array, fault: str) -> str:
        if not len(rows := np.flatnonzero(odd)):
            return ""
        firsts = rows[np.sort(np.unique(self.values[rows], return_index=True)[1])]
        cells, fixes = [self._cell(row) for row in firsts[:10]], ["Correct it"]
        if self.marks is not None and len(firsts) == len(cells):
            marks = ",".join(f'"{x}"' if "," in x else x for x in map(str, [*self.marks, *cells]))
            fixes.append(f"take it as missing in every column with 'data.missing=[{marks}]'")
        if self.scaling == "standard":
            fixes.append("train with data.scaling=robust")
        places = listing([*map(self.place, rows[:3]), *[""] * (len(rows) - 3)], 3)
        return (
            f"{self.subject} {fault} in {places} of {self.source}: {listing(cells, 3)}. Even one "
            f"such value can spoil the predictions and the scores. {', or '.join(fixes)}."
        )

    def _skew_warning(self, middle: Array) -> str:
        row = int(np.nanargmax(abs(self.values - middle[0])))
        return (
            f"{self.subject} is so skewed that standardising leaves most rows alike: 80% are "
            f"within {middle[0]:g} to {middle[1]:g}, but {self.place(row)} of {self.source} has "
            f"{self._cell(row)}. Train with data.scaling=quantile."
        )

    def _cell(self, row: int) -> str:
        return self.spell(row) if self.spell else str(self.values[row]).removesuffix(".0")

    def _range(self, low: float, high: float) -> str:
        return "" if self.spell else f" ({low:g} to {high:g})"


def _middle(ordered: Array) -> Array:
    """The ends of the middle 80% of sorted values."""
    return ordered[[len(ordered) // 10, -1 - len(ordered) // 10]]


def _highest_usual(ordered: Array) -> float:
    """The largest of sorted values below the first wide gap among the top ones."""
    count = int(_OUTLYING_SHARE * len(ordered))
    top = ordered[-count - 1 :]
    spans = top[:-1] - ordered[count]
    # In a column that is nearly all one value, the others are rare by nature.
    factor = _GAP if np.ptp(_middle(ordered)) else 1000
    gaps = np.flatnonzero((np.diff(top) > factor * spans) & (spans > 0))
    return float(top[gaps[0]] if len(gaps) else top[-1])


def _mark(ordered: Array) -> float | None:
    """The smallest or the largest value, if it is a common missing-value code and stands apart."""
    for own in (ordered, ordered[::-1]):
        if not _MARK.fullmatch(f"{(end := float(own[0])):.10g}"):
            continue
        rest = own[own != end]
        if len(kinds := rest[np.diff(rest, prepend=end) != 0]) < (10 if end == -1 else 2):
            continue
        gap, step = abs(kinds[0] - end), np.median(abs(np.diff(kinds)))
        span = abs(rest[-1 - len(rest) // 20] - rest[0])
        is_apart = end != -1 and gap > span * (0.5 if len(own) - len(rest) > 1 else _GAP)
        if gap > 1.5 * step and (is_apart or end < 0 <= rest.min()):
            return end
    return None
