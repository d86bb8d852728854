"""The schedulers of the config: multipliers that peak at 1 and take their length from the run.

The runner passes `steps`. Positions are shares of it, so that the scheduler, the rate and the
length of a run can be swept independently. `warmup` is the share that the rise from 0 takes, unless
`warmup_steps` gives it exactly, and `final` is the multiplier at the end.
"""

from collections.abc import Sequence
from typing import Literal

from toolkit.errors import UserError
from toolkit.schedules import curves, feedback
from toolkit.schedules.curves import CycleMode, Schedule
from toolkit.settings import Count, Fraction, Natural, NonNegative, Positive, Share


def _warmup(steps: int, share: float, exact: int | None) -> int:
    """Count the warm-up's steps. A run of one step, as under debug=one_batch, has room for none."""
    return min(round(share * steps), steps - 1) if exact is None or steps == 1 else exact


def positions(steps: int, shares: Sequence[float], name: str) -> list[int]:
    """Convert rising shares of a run to update numbers. `name` is their key, for an error."""
    if list(shares) != sorted(shares):
        raise UserError(f"expected rising shares of the run, got {list(shares)}.", name)
    return [max(1, round(share * steps)) if share else 0 for share in shares]


def constant() -> Schedule:
    """Stay at 1."""
    return curves.constant(1.0)


def cosine(steps: int, final: NonNegative = 0.0) -> Schedule:
    """Fall along half a cosine to `final`."""
    return curves.cosine_decay(1.0, steps, final)


def warmup_cosine(
    steps: int,
    warmup: Fraction = 0.05,
    warmup_steps: Natural | None = None,
    final: NonNegative = 0.0,
) -> Schedule:
    """Rise in a line, then fall along half a cosine to `final`."""
    return curves.warmup_cosine(0.0, 1.0, _warmup(steps, warmup, warmup_steps), steps, final)


def warmup_linear(
    steps: int, warmup: Share = 0.05, warmup_steps: Natural | None = None
) -> Schedule:
    """Rise in a line, then stay at 1."""
    return curves.warmup_linear(0.0, 1.0, _warmup(steps, warmup, warmup_steps))


def warmup_half_cosine(
    steps: int, warmup: Share = 0.05, warmup_steps: Natural | None = None
) -> Schedule:
    """Rise along half a cosine, then stay at 1."""
    return curves.warmup_half_cosine(0.0, 1.0, _warmup(steps, warmup, warmup_steps))


def warmup_stable_decay(
    steps: int,
    warmup: Fraction = 0.05,
    warmup_steps: Natural | None = None,
    decay: Share = 0.2,
    final: NonNegative = 0.0,
) -> Schedule:
    """Rise in a line, stay at 1, and fall in a line over the last share `decay` of the run."""
    rise, fall = _warmup(steps, warmup, warmup_steps), int(decay * steps)
    if rise + fall > steps:
        raise UserError(
            f"{rise} steps of warm-up and {fall} of decay do not fit in {steps}. Shorten one.",
            "decay",
        )
    return curves.warmup_stable_decay(0.0, 1.0, rise, steps - rise - fall, fall, final)


def exponential(steps: int, final: Positive = 0.01, stairs: Count | None = None) -> Schedule:
    """Fall exponentially toward `final`: smoothly, or in `stairs` flat stretches."""
    if stairs is None:
        return curves.exponential_decay(1.0, steps, final)
    return curves.exponential_stairs(final, stairs, steps)


def geometric(steps: int, start: Positive, end: Positive) -> Schedule:
    """Ramp for the range test, from `start` at the first update to `end` at the last."""
    return curves.exponential_decay(start, max(1, steps - 1), end / start)


def polynomial(steps: int, power: Positive = 1.0, final: NonNegative = 0.0) -> Schedule:
    """Fall to `final` as (1 − t/steps)^power."""
    return curves.polynomial_decay(1.0, final, power, steps)


def piecewise(
    steps: int,
    boundaries: Sequence[Share] = (0.5, 0.75),
    values: Sequence[NonNegative] = (1.0, 0.3, 0.1),
) -> Schedule:
    """Take each of `values` in turn, and change at the `boundaries`."""
    if len(values) != len(boundaries) + 1:
        raise UserError(
            f"{len(boundaries)} boundaries need {len(boundaries) + 1} values, got {len(values)}.",
            "values",
        )
    changes = dict(zip(positions(steps, boundaries, "boundaries"), values[1:], strict=True))
    return curves.piecewise_constant(values[0], changes)


def step(steps: int, stairs: Count = 3, gamma: Positive = 0.1) -> Schedule:
    """Cut the run into `stairs` equal stretches, and multiply by `gamma` between them."""
    return curves.step_decay(1.0, -(-steps // stairs), gamma)


def multi_step(
    steps: int, milestones: Sequence[Share] = (0.5, 0.75), gamma: Positive = 0.1
) -> Schedule:
    """Multiply by `gamma` at each of the `milestones`."""
    return curves.multi_step(1.0, positions(steps, milestones, "milestones"), gamma)


def cosine_restarts(
    steps: int, cycles: Count = 3, growth: Count = 1, final: NonNegative = 0.0
) -> Schedule:
    """Fall along half a cosine `cycles` times, each cycle `growth` times as long as the last."""
    # Growing cycles beyond this many leave the first one a single step anyway.
    counted = range(min(cycles, steps.bit_length() + 1))
    first_periods = cycles if growth == 1 else sum(growth**cycle for cycle in counted)
    return curves.cosine_restarts(1.0, -(-steps // first_periods), growth, final)


def one_cycle(
    steps: int,
    pct_start: Share = 0.3,
    div_factor: Positive = 25.0,
    final_div_factor: Positive = 1e4,
) -> Schedule:
    """Rise and fall once over the run. `curves.one_cycle` explains the settings."""
    return curves.one_cycle(steps, 1.0, pct_start, div_factor, final_div_factor)


def cyclic(
    steps: int, cycles: Count = 4, base: NonNegative = 0.1, mode: CycleMode = "triangular"
) -> Schedule:
    """Go from `base` to 1 and back in lines, `cycles` times. `curves.cyclic` explains `mode`."""
    return curves.cyclic(base, 1.0, -(-steps // (2 * cycles)), mode=mode)


def inverse_sqrt(steps: int, warmup: Share = 0.05, warmup_steps: Count | None = None) -> Schedule:
    """Rise in a line, then fall as the inverse square root of the step."""
    return curves.inverse_sqrt(1.0, max(1, _warmup(steps, warmup, warmup_steps)))


def plateau(
    direction: Literal["min", "max"],
    factor: feedback.Factor = 0.3,
    patience: Natural = 3,
    threshold: NonNegative = 1e-4,
    cooldown: Natural = 0,
    final: Share = 0.0,
) -> Schedule:
    """Drop when the monitored metric stalls. `feedback.plateau` explains the settings."""
    return feedback.plateau(1.0, direction, factor, patience, threshold, cooldown, final)


def join(steps: int, parts: Sequence[Schedule], boundaries: Sequence[Share] = ()) -> Schedule:
    """Run `parts` one after another. The runner builds each with the length that falls to it."""
    return curves.join(parts, positions(steps, boundaries, "boundaries"))
