"""Rules that keep a second set of weights. In a chain, each comes after the learning rate."""

from typing import Annotated, Any

import numpy as np

from toolkit.backend import Array
from toolkit.optim.combinators import chain
from toolkit.optim.rules import Slots, Stage, stage
from toolkit.optim.transform import Leaves, Params, State, Transform, select
from toolkit.schedules import Schedule
from toolkit.settings import Count, Fraction, NonNegative, Range, Share, checked

Interpolation = Annotated[float, Range("a number above 0 and at most 1", lambda x: 0 < x <= 1)]


@stage
def pull_back(
    update: Array,
    param: Array,
    state: Slots,
    sync_period: Count = 5,
    slow_step_size: Share = 0.5,
) -> Array:
    """The stage behind `lookahead`: every `sync_period` updates, restart at the slow weights."""
    slow = state.initial("slow", param)
    lead = select(state.count % sync_period == 0, 1.0, 0.0) * (param + update - slow)
    state.slow = slow + slow_step_size * lead
    return update - (1 - slow_step_size) * lead


def lookahead(
    fast_optimizer: Transform, sync_period: int = 5, slow_step_size: float = 0.5
) -> Transform:
    """Wrap an optimizer in Lookahead. Zhang et al. 2019.

    Every `sync_period` updates, the slow weights move toward the fast ones, which then restart from
    there. The parameters are the fast weights, and the slow ones are kept in the state.

    Args:
        fast_optimizer: The transform that moves the fast weights.
        sync_period: The number of updates between two synchronisations.
        slow_step_size: The fraction of the distance that the slow weights move.
    """
    return chain(fast_optimizer, pull_back(sync_period, slow_step_size))


def _ema(update: Array, param: Array, state: Slots, decay: float) -> Array:
    """Average the weights as they will be after this update, which passes unchanged."""
    old = state.initial("average", param)
    state.average = old + (1 - decay) / (1 - decay**state.count) * (param + update - old)
    return update


class _Ema(Stage):
    """The stage that gives its moving average as the weights to evaluate with."""

    def averaged(self, state: State, params: Params) -> Leaves:
        return {name: state["average"][name] if y.size else y for name, y in params.leaves.items()}


@checked
def track_average(decay: Fraction = 0.999) -> Stage:
    """Make the stage behind `with_ema`."""
    return _Ema(_ema, {"decay": decay})


def with_ema(inner: Transform, decay: float = 0.999) -> Transform:
    """Keep a bias-corrected exponential moving average of the weights, for `eval_params`.

    Args:
        inner: The transform to wrap.
        decay: The decay rate of the average.
    """
    return chain(inner, track_average(decay))


def _schedule_free(
    update: Array, param: Array, state: Slots, rate: float, b1: float, weight_lr_power: float
) -> Array:
    """Move the iterate z by the update, and give the change of the interpolated weights."""
    state.max_rate = np.maximum(state.max_rate, rate)
    weight = state.max_rate**weight_lr_power
    state.total_weight = state.total_weight + weight
    share = select(state.total_weight == 0, 0.0, weight / state.total_weight)
    z = state.initial("z", param)
    state.z = z + update
    # The parameters are y = b1·x + (1 − b1)·z, and the average x moves by `share` toward the new z.
    return share * (state.z - param) + (1 - share) * (1 - b1) * update


class _ScheduleFree(Stage):
    """The stage that recovers the average x, to evaluate with, from y and z."""

    def averaged(self, state: State, params: Params) -> Leaves:
        b1 = self.settings_at(max(state["count"] - 1, 0))["b1"]
        return {
            name: y + (1 - b1) / b1 * (y - state["z"][name]) if y.size else y
            for name, y in params.leaves.items()
        }


@checked
def interpolate_average(
    learning_rate: NonNegative | Schedule,
    b1: Interpolation = 0.9,
    weight_lr_power: NonNegative = 2.0,
) -> Stage:
    """Make the stage behind `schedule_free`."""
    # optax weighs update t by the schedule at t + 1.
    rate = (lambda count: learning_rate(count + 1)) if callable(learning_rate) else learning_rate
    settings = {"rate": rate, "b1": b1, "weight_lr_power": weight_lr_power}
    return _ScheduleFree(_schedule_free, settings)


def schedule_free(
    base_optimizer: Transform, learning_rate: Any, b1: float = 0.9, weight_lr_power: float = 2.0
) -> Transform:
    """Make an optimizer schedule-free. Defazio et al. 2024.

    Gradients are taken at a point between the iterate and its average. Evaluate with that average,
    which `eval_params` returns.

    Args:
        base_optimizer: The optimizer that moves the iterate. It should have no momentum of its own.
        learning_rate: The learning rate or schedule of `base_optimizer`.
        b1: The weight of the average in the point at which gradients are taken.
        weight_lr_power: An update's weight in the average is the largest learning rate so far, to
            this power.
    """
    return chain(base_optimizer, interpolate_average(learning_rate, b1, weight_lr_power))
