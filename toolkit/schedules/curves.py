"""Schedules: functions of the update number, counted from 0."""

import bisect
import itertools
import math
from collections.abc import Callable, Mapping, Sequence
from typing import Literal, TypeAlias

from toolkit.errors import UserError
from toolkit.schedules.recipes import described
from toolkit.settings import Count, Finite, Natural, NonNegative, Positive, Share, checked

Schedule: TypeAlias = Callable[[int], float]
"""The type of a schedule: a function from the update number, counted from 0, to a value."""
CycleMode: TypeAlias = Literal["triangular", "triangular2"]


def _progress(count: float, length: float) -> float:
    """Give count/length, held between 0 and 1. A length of 0 is over at once."""
    return min(max(count / length, 0.0), 1.0) if length else 1.0


def _half_cosine(start: float, end: float, progress: float) -> float:
    """Interpolate from `start` to `end` along half a cosine."""
    return end + (start - end) * (1 + math.cos(math.pi * progress)) / 2


def _power(base: float, exponent: float) -> float:
    """Raise to a power.

    Growth ends in infinity, which a run reports as divergence, where Python would raise.
    """
    try:
        return math.pow(base, exponent)
    except OverflowError:
        return math.inf


def _require_schedule(candidate: object, name: str) -> None:
    if not callable(candidate):
        raise UserError(
            f"expected a schedule, got {candidate!r}. For a number, use schedules.constant.", name
        )


def _require_rising(steps: Sequence[float], name: str) -> None:
    if not all(later >= earlier for earlier, later in itertools.pairwise([0, *steps])):
        raise UserError(f"expected numbers that rise from 0, got {list(steps)}.", name)


@described
@checked
def constant(value: Finite) -> Schedule:
    """Make a constant schedule.

    Args:
        value: The value at every update.
    """
    return lambda count: value


@described
@checked
def exponential_decay(
    init_value: Finite, transition_steps: Positive, decay_rate: Positive, *, staircase: bool = False
) -> Schedule:
    """Make the schedule `init_value * decay_rate**(t / T)`.

    Args:
        init_value: The initial value.
        transition_steps: T, the number of updates in one period.
        decay_rate: The factor by which the value decays in each period.
        staircase: Whether t/T is rounded down.
    """

    def schedule(count: int) -> float:
        periods = count // transition_steps if staircase else count / transition_steps
        return init_value * _power(decay_rate, periods)

    return schedule


@described
@checked
def polynomial_decay(
    init_value: Finite, end_value: Finite, power: Positive, transition_steps: Count
) -> Schedule:
    """Make the schedule `end_value + (init_value - end_value) * (1 - t / T)**power`.

    Args:
        init_value: The initial value.
        end_value: The final value, which is then kept.
        power: The exponent; 1 gives a straight line.
        transition_steps: T, the number of updates of the decay.
    """
    span = init_value - end_value
    return lambda count: end_value + span * math.pow(1 - _progress(count, transition_steps), power)


@described
@checked
def cosine_decay(init_value: Finite, decay_steps: Count, alpha: NonNegative = 0.0) -> Schedule:
    """Make a cosine decay, which then stays at its final value.

    Args:
        init_value: The initial value.
        decay_steps: The number of updates of the decay.
        alpha: The final value, as a fraction of `init_value`.
    """
    return lambda count: init_value * _half_cosine(1.0, alpha, _progress(count, decay_steps))


@described
@checked
def piecewise_constant(init_value: Finite, boundaries_and_values: Mapping[int, float]) -> Schedule:
    """Make a schedule that jumps to a new value at each boundary.

    Args:
        init_value: The initial value.
        boundaries_and_values: Maps an update number to the value from then on. These are the values
            themselves, not multipliers as in optax.
    """
    boundaries = sorted(boundaries_and_values)
    values = [init_value, *(boundaries_and_values[step] for step in boundaries)]
    _require_rising(boundaries, "boundaries_and_values")
    if not all(map(math.isfinite, values)):
        raise UserError(f"expected finite values, got {values[1:]}.", "boundaries_and_values")
    return lambda count: values[bisect.bisect_right(boundaries, count)]


@described
@checked
def warmup_linear(init_value: Finite, peak_value: Finite, warmup_steps: Natural) -> Schedule:
    """Make a linear warm-up, which then stays at the peak.

    Args:
        init_value: The initial value.
        peak_value: The peak value.
        warmup_steps: The number of warm-up updates.
    """
    return lambda count: init_value + (peak_value - init_value) * _progress(count, warmup_steps)


@described
@checked
def warmup_half_cosine(init_value: Finite, peak_value: Finite, warmup_steps: Natural) -> Schedule:
    """Make a warm-up along half a cosine, which then stays at the peak.

    Args:
        init_value: The initial value.
        peak_value: The peak value.
        warmup_steps: The number of warm-up updates.
    """
    return lambda count: _half_cosine(init_value, peak_value, _progress(count, warmup_steps))


@described
def join(schedules: Sequence[Schedule], boundaries: Sequence[int]) -> Schedule:
    """Run one schedule after another. Each counts its updates from 0.

    Args:
        schedules: The parts, in order.
        boundaries: The update at which each part but the first takes over.
    """
    if len(schedules) != len(boundaries) + 1:
        raise UserError(
            f"{len(schedules)} schedules need {len(schedules) - 1} boundaries, "
            f"got {len(boundaries)}.",
            "boundaries",
        )
    _require_rising(boundaries, "boundaries")
    for each in schedules:
        _require_schedule(each, "schedules")
    parts, starts = list(schedules), [0, *boundaries]

    def schedule(count: int) -> float:
        part = bisect.bisect_right(starts, count, lo=1) - 1
        return parts[part](count - starts[part])

    return schedule


@checked
def warmup_cosine(
    init_value: Finite,
    peak_value: Finite,
    warmup_steps: Natural,
    decay_steps: Count,
    end_value: Finite = 0.0,
) -> Schedule:
    """Make a linear warm-up followed by a cosine decay.

    Args:
        init_value: The initial value.
        peak_value: The peak value.
        warmup_steps: The number of warm-up updates.
        decay_steps: The total number of updates. As in optax, it includes the warm-up.
        end_value: The final value, which is then kept.
    """
    if warmup_steps >= decay_steps:
        raise UserError(
            f"a warm-up of {warmup_steps} steps leaves none of the {decay_steps} for the decay. "
            "Shorten it, or train for longer.",
            "warmup_steps",
        )
    fall = warmup_half_cosine(peak_value, end_value, decay_steps - warmup_steps)
    return join([warmup_linear(init_value, peak_value, warmup_steps), fall], [warmup_steps])


@checked
def warmup_stable_decay(
    init_value: Finite,
    peak_value: Finite,
    warmup_steps: Natural,
    stable_steps: Natural,
    decay_steps: Natural,
    end_value: Finite = 0.0,
) -> Schedule:
    """Make a warmup-stable-decay schedule: a linear warm-up, a constant peak, a linear decay.

    Args:
        init_value: The initial value.
        peak_value: The peak value.
        warmup_steps: The number of warm-up updates.
        stable_steps: The number of updates at the peak.
        decay_steps: The number of updates of the decay.
        end_value: The final value, which is then kept.
    """
    rise = warmup_linear(init_value, peak_value, warmup_steps)
    fall = warmup_linear(peak_value, end_value, decay_steps)
    return join([rise, fall], [warmup_steps + stable_steps])


@checked
def step_decay(init_value: Finite, step_size: Count, gamma: Positive = 0.1) -> Schedule:
    """Make a schedule that drops at even intervals, as PyTorch's StepLR does.

    Args:
        init_value: The initial value.
        step_size: The number of updates between two drops.
        gamma: The factor by which each drop multiplies the value.
    """
    return exponential_decay(init_value, step_size, gamma, staircase=True)


@described
@checked
def multi_step(init_value: Finite, milestones: Sequence[int], gamma: Positive = 0.1) -> Schedule:
    """Make a schedule that drops at each milestone, as PyTorch's MultiStepLR does.

    Args:
        init_value: The initial value.
        milestones: The updates at which it drops, in increasing order.
        gamma: The factor by which each drop multiplies the value.
    """
    _require_rising(milestones, "milestones")
    steps = list(milestones)
    return lambda count: init_value * _power(gamma, bisect.bisect_right(steps, count))


@described
@checked
def cosine_restarts(
    init_value: Finite, period: Count, period_factor: Count = 1, alpha: NonNegative = 0.0
) -> Schedule:
    """Make a cosine decay with warm restarts (SGDR).

    Args:
        init_value: The initial value.
        period: The number of updates of the first cycle.
        period_factor: The factor by which each cycle is longer than the one before.
        alpha: The final value of each cycle, as a fraction of `init_value`.
    """

    def schedule(count: int) -> float:
        length = period
        count = count % period if period_factor == 1 else count
        while count >= length:
            count, length = count - length, length * period_factor
        return init_value * _half_cosine(1.0, alpha, count / length)

    return schedule


@checked
def one_cycle(
    transition_steps: Count,
    peak_value: Finite,
    pct_start: Share = 0.3,
    div_factor: Positive = 25.0,
    final_div_factor: Positive = 1e4,
) -> Schedule:
    """Make a one-cycle schedule: a cosine warm-up, then a cosine decay to far below the start.

    Args:
        transition_steps: The number of updates of the whole cycle.
        peak_value: The peak value.
        pct_start: The fraction of the updates that the warm-up takes.
        div_factor: The initial value is `peak_value / div_factor`.
        final_div_factor: The final value is the initial one divided by this.
    """
    start, turn = peak_value / div_factor, int(pct_start * transition_steps)
    rise = warmup_half_cosine(start, peak_value, turn)
    fall = warmup_half_cosine(peak_value, start / final_div_factor, transition_steps - turn)
    return join([rise, fall], [turn])


@described
@checked
def cyclic(
    base_value: Finite,
    peak_value: Finite,
    step_size_up: Count,
    step_size_down: Count | None = None,
    mode: CycleMode = "triangular",
) -> Schedule:
    """Make a triangular cyclic schedule, as PyTorch's CyclicLR does.

    Args:
        base_value: The value at which each cycle starts and ends.
        peak_value: The peak value.
        step_size_up: The number of updates of each rise.
        step_size_down: The number of updates of each fall, by default `step_size_up`.
        mode: "triangular", or "triangular2", in which each cycle is half as high as the one before.
    """
    down = step_size_down or step_size_up

    def schedule(count: int) -> float:
        cycle, place = divmod(count, step_size_up + down)
        height = min(place / step_size_up, (step_size_up + down - place) / down)
        height *= math.pow(0.5, cycle) if mode == "triangular2" else 1
        return base_value + (peak_value - base_value) * height

    return schedule


@described
@checked
def inverse_sqrt(peak_value: Finite, warmup_steps: Count) -> Schedule:
    """Make a linear warm-up from 0, followed by `peak_value * sqrt(warmup_steps / t)`.

    Args:
        peak_value: The peak value.
        warmup_steps: The number of warm-up updates.
    """

    def schedule(count: int) -> float:
        ratio = count / warmup_steps
        return peak_value * (ratio if ratio < 1 else 1 / math.sqrt(ratio))

    return schedule


@described
@checked
def per_epoch(schedule: Schedule, steps_per_epoch: Positive) -> Schedule:
    """Advance a schedule once an epoch.

    Args:
        schedule: A schedule whose lengths are counted in epochs.
        steps_per_epoch: The number of updates in one epoch.
    """
    _require_schedule(schedule, "schedule")
    return lambda count: schedule(int(count // steps_per_epoch))


@described
def held_after(schedule: Schedule, last: int) -> Schedule:
    """Keep a schedule at the value that it has at update `last`."""
    return lambda count: schedule(min(count, last))


@described
def exponential_stairs(final: float, stairs: int, steps: int) -> Schedule:
    """Decay from 1 toward `final` in `stairs` constant stages, which need not divide `steps`."""
    return lambda count: float(final ** (count * stairs // steps / stairs))
