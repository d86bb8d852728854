"""Schedules as expressions in a step `t`. `xp` names the array library that evaluates them."""

import itertools
from collections.abc import Callable, Mapping, Sequence

from toolkit.errors import UserError
from toolkit.schedules import Schedule
from toolkit.schedules.recipes import recipe_of

# Cycles that grow are listed as far as this many steps, which no run reaches.
_LAST_STEP = 10**9


def formula_of(schedule: Schedule, xp: str, t: str = "step") -> str:
    """The expression that gives the schedule's value. A sum in it is in brackets."""
    if (recipe := recipe_of(schedule)) is None:
        raise UserError(
            "a schedule that follows a metric, as plateau does, or that is your own code, has no "
            "formula to export. Export a run with another scheduler."
        )
    write: Callable[..., str] = getattr(_Formulas(xp, t), recipe.name)
    return write(**recipe.arguments)


def product(factor: float, expression: str) -> str:
    if expression == "1.0":
        return repr(factor)
    return expression if factor == 1 else f"{factor!r} * {expression}"


class _Formulas:
    """A method for each function of `schedules.curves` that has a recipe, with its arguments."""

    def __init__(self, xp: str, t: str) -> None:
        self.xp, self.t = xp, t

    def constant(self, value: float) -> str:
        return repr(float(value))

    def exponential_decay(
        self, init_value: float, transition_steps: float, decay_rate: float, staircase: bool
    ) -> str:
        return product(
            init_value,
            f"{decay_rate!r} ** ({self.t} {'//' if staircase else '/'} {transition_steps})",
        )

    def exponential_stairs(self, final: float, stairs: int, steps: int) -> str:
        return f"{final!r} ** ({self.t} * {stairs} // {steps} / {stairs})"

    def polynomial_decay(
        self, init_value: float, end_value: float, power: float, transition_steps: int
    ) -> str:
        left = f"(1 - {self._progress(transition_steps)})" + f" ** {power!r}" * (power != 1)
        return _between(end_value, init_value, left)

    def cosine_decay(self, init_value: float, decay_steps: int, alpha: float) -> str:
        return product(init_value, _between(alpha, 1.0, self._cosine(self._progress(decay_steps))))

    def piecewise_constant(
        self, init_value: float, boundaries_and_values: Mapping[int, float]
    ) -> str:
        boundaries = sorted(boundaries_and_values)
        values = [init_value, *(boundaries_and_values[step] for step in boundaries)]
        return self._chosen([*map(self.constant, values)], boundaries)

    def warmup_linear(self, init_value: float, peak_value: float, warmup_steps: int) -> str:
        return _between(init_value, peak_value, self._progress(warmup_steps))

    def warmup_half_cosine(self, init_value: float, peak_value: float, warmup_steps: int) -> str:
        return _between(peak_value, init_value, self._cosine(self._progress(warmup_steps)))

    def join(self, schedules: Sequence[Schedule], boundaries: Sequence[int]) -> str:
        pairs = zip(schedules, [0, *boundaries], strict=True)
        # Every part is worked out at every step, so none may see a step before its own first.
        parts = [
            formula_of(x, self.xp, f"{self.xp}.maximum({self.t} - {k}, 0)" if k else self.t)
            for x, k in pairs
        ]
        return self._chosen(parts, boundaries)

    def multi_step(self, init_value: float, milestones: Sequence[int], gamma: float) -> str:
        passed = f"{self.xp}.sum({self.t} >= {self.xp}.array({[*milestones]}), dtype=float)"
        return product(init_value, f"{gamma!r} ** {passed}")

    def cosine_restarts(
        self, init_value: float, period: int, period_factor: int, alpha: float
    ) -> str:
        progress = f"({self.t} % {period}) / {period}"
        if period_factor > 1:
            ends = itertools.accumulate(period * period_factor**k for k in itertools.count())
            starts = [0, *itertools.takewhile(lambda end: end < _LAST_STEP, ends)]
            cycles = f"{self.xp}.array({starts}, float), {self.xp}.arange({float(len(starts))})"
            progress = f"({self.xp}.interp({self.t}, {cycles}) % 1)"
        return product(init_value, _between(alpha, 1.0, self._cosine(progress)))

    def cyclic(
        self,
        base_value: float,
        peak_value: float,
        step_size_up: int,
        step_size_down: int | None,
        mode: str,
    ) -> str:
        down = step_size_down or step_size_up
        cycle, place = step_size_up + down, f"{self.t} % {step_size_up + down}"
        height = f"{self.xp}.minimum({place} / {step_size_up}, ({cycle} - {place}) / {down})"
        fading = f" * 0.5 ** ({self.t} // {cycle})" * (mode == "triangular2")
        return _between(base_value, peak_value, height + fading)

    def inverse_sqrt(self, peak_value: float, warmup_steps: int) -> str:
        fall = f"({warmup_steps} / {self.xp}.maximum({self.t}, {warmup_steps})) ** 0.5"
        return product(peak_value, f"{self._progress(warmup_steps)} * {fall}")

    def per_epoch(self, schedule: Schedule, steps_per_epoch: float) -> str:
        return formula_of(schedule, self.xp, f"({self.t} // {steps_per_epoch!r})")

    def held_after(self, schedule: Schedule, last: int) -> str:
        return formula_of(schedule, self.xp, f"{self.xp}.minimum({self.t}, {last})")

    def _progress(self, length: int) -> str:
        return f"{self.xp}.minimum({self.t} / {length}, 1)" if length else "1.0"

    def _cosine(self, progress: str) -> str:
        """Half a cosine, from 1 down to 0."""
        return f"(1 + {self.xp}.cos({self.xp}.pi * {progress})) / 2"

    def _chosen(self, parts: Sequence[str], boundaries: Sequence[int]) -> str:
        """The first part before the first boundary, and so on."""
        if not boundaries:
            return parts[0]
        later = self._chosen(parts[1:], boundaries[1:])
        if not boundaries[0]:
            return later
        lines = f"\n{self.t} < {boundaries[0]},\n{parts[0]},\n{later},".replace("\n", "\n    ")
        return f"{self.xp}.where({lines}\n)"


def _between(start: float, end: float, share: str) -> str:
    """The value that is a share of the way from `start` to `end`."""
    if not start:
        return product(end, share)
    span = float(f"{abs(end - start):.15g}")
    return f"({start!r} {'-' if end < start else '+'} {product(span, share)})"
