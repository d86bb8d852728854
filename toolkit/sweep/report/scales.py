"""Axes with round ticks, and numbers as the report prints them."""

import math
from collections.abc import Iterable
from dataclasses import dataclass

_PADDING = 0.05
_MOST_TICKS = 7
# A logarithmic axis is the clearer one once the largest value is this many times the smallest.
_WIDE = 30
# Browsers draw nothing of a line that goes very far out of its chart.
_FARTHEST = 1e4


def number_text(value: float | None, digits: int = 4) -> str:
    """A number with so many significant digits, or a dash for None."""
    if value is None:
        return "–"
    if value and not 1e-4 <= abs(value) < 1e9:
        return f"{value:.{digits - 1}e}"
    whole = math.floor(math.log10(abs(value))) + 1 if value else 1
    return f"{value:,.{max(0, digits - whole)}f}"


@dataclass(frozen=True)
class Scale:
    """The range of an axis. With `whole`, it has ticks only at whole numbers."""

    low: float
    high: float
    log: bool = False
    whole: bool = False

    @classmethod
    def around(cls, values: Iterable[float], log: bool | None = None) -> "Scale":
        """A padded axis around the values. By default it is logarithmic if they span widely."""
        known = list(values) or [1.0]
        low, high = min(known), max(known)
        if low > 0 and (high > _WIDE * low if log is None else log):
            room = (high / low) ** _PADDING if high > low else 2
            return cls(low / room, high * room, log=True)
        is_flat = math.isclose(low, high)
        room = _PADDING * ((abs(low) or 1) if is_flat else high - low)
        return cls(low - room, high + room)

    @classmethod
    def from_zero(cls, values: Iterable[float], whole: bool = False) -> "Scale":
        return cls(0, (1 + _PADDING) * max(values, default=0) or 1, whole=whole)

    def __contains__(self, value: float) -> bool:
        return self.low <= value <= self.high

    def at(self, value: float) -> float:
        """A value's position, in per cent of the way from `low` to `high`."""
        if self.log and value <= 0:
            return -_FARTHEST
        low, high, value = map(math.log if self.log else float, (self.low, self.high, value))
        return round(min(max(100 * (value - low) / (high - low), -_FARTHEST), _FARTHEST), 2)

    @property
    def ticks(self) -> list[tuple[float, str]]:
        """The position and the label of each tick."""
        if self.log and len(powers := self._powers()) > 1:
            return [(self.at(x), _label(x)) for x in powers]
        least = max((self.high - self.low) / _MOST_TICKS, self.whole)
        power = 10.0 ** math.floor(math.log10(least))
        step = next(x * power for x in (1, 2, 5, 10) if x * power >= least)
        counts = range(math.ceil(self.low / step), math.floor(self.high / step) + 1)
        return [(self.at(k * step), _label(k * step, step)) for k in counts]

    def _powers(self) -> list[float]:
        decades = range(math.floor(math.log10(self.low)), math.floor(math.log10(self.high)) + 1)
        for factors in ((1, 2, 5), (1, 3), (1,)):
            nearby = (factor * 10.0**decade for decade in decades for factor in factors)
            values = [x for x in nearby if self.low <= x <= self.high]
            if len(values) < _MOST_TICKS:
                return values
        return values[:: math.ceil(len(values) / (_MOST_TICKS - 1))]


def without_outliers(scores: Iterable[float], sign: int) -> list[float]:
    """The scores without the few very bad ones, which would hide differences among the rest."""
    ordered = sorted((sign * each for each in scores), reverse=True)
    if ordered and not math.isclose(quartile := ordered[3 * len(ordered) // 4], ordered[0]):
        ordered = [x for x in ordered if x >= quartile - 3 * (ordered[0] - quartile)]
    return [sign * each for each in ordered]


def _label(value: float, step: float | None = None) -> str:
    """A tick's label. Ticks that are a `step` apart all have the same number of decimals."""
    if not value:
        return "0"
    size = step or value
    if not 1e-4 <= size < 1e9:
        digits, exponent = f"{value:.9e}".split("e")
        return f"{float(digits):.10g}e{int(exponent)}"
    unit, suffix = (1e6, "M") if size >= 1e6 else (1e3, "k") if size >= 1e3 else (1, "")
    return f"{value / unit:,.{max(0, -math.floor(math.log10(size) + 1e-9))}f}{suffix}"
