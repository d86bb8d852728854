"""Building schedules from config."""

import itertools
import math
import numbers
from dataclasses import dataclass, field, replace
from typing import Any

from toolkit.config.components import Component
from toolkit.config.presets import Presets, expand
from toolkit.data.tasks import Direction
from toolkit.errors import UserError, under
from toolkit.schedules import Schedule, curves, per_epoch, shapes
from toolkit.schedules.feedback import Plateau
from toolkit.settings import Config, conform

_SUPPLIED = ("steps", "steps_per_epoch", "direction")
_JOIN = f"{shapes.__name__}.{shapes.join.__name__}"
_SAMPLES = 200


@dataclass(frozen=True)
class Span:
    """The part of a run that a schedule covers: its updates, those in an epoch, and its start."""

    steps: int
    per_epoch: float
    first_step: int = 0
    stride: float = 1
    """The number of batches in each of these updates."""

    def in_units_of(self, batches: float, count: int) -> "Span":
        return Span(max(1, count), self.per_epoch / batches, self.first_step, self.stride * batches)

    def accumulated(self, every: int) -> "Span":
        """The span of the stages after `multi_steps`. A debugging run of one step is allowed."""
        if every > self.steps > 1:
            raise UserError(
                f"a run of {self.steps} steps never accumulates {every} gradients, so nothing "
                "would be learnt. Lower it, or train for longer."
            )
        return self.in_units_of(every, self.steps // every)

    def samples(self) -> list[int]:
        """Updates from the first to the last, at which to try a schedule before the run."""
        return [*range(0, self.steps - 1, 1 + self.steps // _SAMPLES), self.steps - 1]


@dataclass
class Schedulers:
    """The builder of a run's schedules. It collects those that the monitored metric drives."""

    presets: Presets
    direction: Direction
    holds: bool = False
    """Whether the run goes on past the schedules' length, with their last values."""
    metric_driven: list[tuple[int, Plateau]] = field(default_factory=list)

    def build(self, spec: Any, span: Span) -> tuple[Schedule, Config]:
        """The multiplier for each update, and the settings that it was made with."""
        values = expand(spec, "scheduler", self.presets)
        by_epoch = conform(values.pop("per_epoch", False), bool, "per_epoch")
        epochs = math.ceil(span.steps / span.per_epoch - 1e-9)
        own = span.in_units_of(span.per_epoch, epochs) if by_epoch else span
        parts = values.pop("parts", None) if values.get("_target_") == _JOIN else None
        component = Component.read(values, _SUPPLIED + (() if parts is None else ("parts",)))
        config, offered = component.config | {"per_epoch": by_epoch}, dict[str, Any]()
        if parts is not None:
            offered["parts"], config["parts"] = self._parts(parts, component.settings, own)
        offered |= {"steps": own.steps, "steps_per_epoch": own.per_epoch}
        shape = component(direction=self.direction, **offered)
        _try_out(shape, own)
        if isinstance(shape, Plateau):
            self.metric_driven.append((span.first_step, shape))
        schedule = per_epoch(shape, span.per_epoch) if by_epoch else shape
        return curves.held_after(schedule, span.steps - 1) if self.holds else schedule, config

    def _parts(self, specs: Any, join: Config, span: Span) -> tuple[list[Schedule], list[Config]]:
        specs, shares = conform(specs, list[Any], "parts"), join["boundaries"]
        if not specs:
            raise UserError("expected at least one scheduler, as in [constant,cosine].", "parts")
        if len(specs) != len(shares) + 1:
            raise UserError(
                f"{len(specs)} parts need {len(specs) - 1} boundaries, got {len(shares)}.",
                "boundaries",
            )
        edges = [0, *shapes.positions(span.steps, shares, "boundaries"), span.steps]
        built = []
        for place, (start, stop) in enumerate(itertools.pairwise(edges)):
            first = span.first_step + round(start * span.stride)
            own = replace(span, steps=max(1, stop - start), first_step=first)
            with under(f"parts.{place}"):
                built.append(replace(self, holds=False).build(specs[place], own))
        return [shape for shape, _ in built], [config for _, config in built]


def _try_out(shape: Any, span: Span) -> None:
    if not callable(shape):
        raise UserError(f"must return a function of the update number, got {shape!r}.", "_target_")
    for count in span.samples():
        value = shape(count)
        if not isinstance(value, numbers.Real) or not 0 <= float(value) < math.inf:
            raise UserError(
                f"gives {value!r} at update {count}, where a number of at least 0 is needed."
            )
