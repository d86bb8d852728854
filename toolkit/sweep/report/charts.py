"""What a chart holds. templates/charts.html draws it, in per cent, so that it fits any width."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Literal, TypeAlias

from toolkit.sweep.report.scales import Scale

Points: TypeAlias = Sequence[tuple[float, float]]
Shape: TypeAlias = Literal["dot", "ring", "cross", "below", "above"]


@dataclass(frozen=True)
class Mark:
    """One point of a chart. `title` is its tooltip."""

    x: float
    y: float
    shape: Shape
    title: str


@dataclass(frozen=True)
class Series:
    """One line, band or set of marks in a chart. `colour` is a CSS class, `band` an outline."""

    label: str
    colour: str
    line: Points = ()
    band: Points = ()
    marks: Sequence[Mark] = ()
    note: str = ""


@dataclass(frozen=True)
class Chart:
    """A line or scatter chart. `level` is drawn as a dashed horizontal line."""

    x_label: str
    y_label: str
    x: Scale
    y: Scale
    series: Sequence[Series]
    level: float | None = None

    def place(self, x: float, y: float) -> tuple[float, float]:
        """A point's position, in per cent from the top left."""
        return self.x.at(x), round(100 - self.y.at(y), 2)

    def path(self, points: Points) -> str:
        return " ".join("{:g},{:g}".format(*self.place(x, y)) for x, y in points)


@dataclass(frozen=True)
class ForestRow:
    """A value with its interval, and the single runs behind it."""

    label: str
    colour: str
    value: float | None
    low: float | None = None
    high: float | None = None
    runs: Sequence[float] = ()
    note: str = ""


@dataclass(frozen=True)
class Forest:
    """A forest plot: estimates and intervals on one axis. `margin` is shaded on both sides of 0."""

    label: str
    scale: Scale
    rows: Sequence[ForestRow]
    left_out: int = 0
    margin: float | None = None


def extent(rows: Iterable[ForestRow]) -> list[float]:
    """All the values that these rows draw."""
    return [x for row in rows for x in (row.value, row.low, row.high, *row.runs) if x is not None]


def spread_out(count: int, most: int) -> list[int]:
    """At most `most` of the indices below `count`, evenly, with the first and the last."""
    if count <= most:
        return list(range(count))
    return [round(k * (count - 1) / (most - 1)) for k in range(most)]
