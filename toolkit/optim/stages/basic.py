"""Transforms that scale, clip, decay or add momentum. u is the update, and p the parameter."""

from typing import Any, TypeAlias

import numpy as np

from toolkit.backend import Array
from toolkit.optim.combinators import masked
from toolkit.optim.rules import Slots, Stage, stage
from toolkit.optim.state import norm_of
from toolkit.optim.transform import Leaves, Mask, Params, State, Transform, cast, no_change, select
from toolkit.schedules import Schedule
from toolkit.settings import Finite, Fraction, NonNegative, Positive, checked

Rate: TypeAlias = float | Schedule


@stage
def identity(update: Array, param: Array, state: Slots) -> Array:
    """Pass the updates on unchanged."""
    return update


@stage
def set_to_zero(update: Array, param: Array, state: Slots) -> Array:
    """Replace every update by zero, even one that is NaN."""
    return no_change(update)


@stage
def scale(update: Array, param: Array, state: Slots, step_size: Finite) -> Array:
    """Multiply every update by a constant.

    Args:
        step_size: The multiplier.
    """
    return step_size * update


def scale_by_schedule(step_size_fn: Schedule) -> Stage:
    """Multiply every update by the value of a schedule.

    Args:
        step_size_fn: A function from the update number, counted from 0, to the multiplier.
    """
    return Stage(scale(1.0).rule, {"step_size": step_size_fn})


@stage
def _learning_rate(update: Array, param: Array, state: Slots, learning_rate: NonNegative) -> Array:
    """The stage behind `scale_by_learning_rate`."""
    return -learning_rate * update


def scale_by_learning_rate(learning_rate: Any) -> Stage:
    """Multiply every update by minus the learning rate, which is reported as the metric `lr`.

    Args:
        learning_rate: The learning rate: a number or a schedule.
    """
    transform = _learning_rate(learning_rate)
    transform.logged["learning_rate"] = "lr"
    return transform


@stage
def decay_weights(update: Array, param: Array, state: Slots, weight_decay: NonNegative) -> Array:
    """The stage behind `add_decayed_weights`."""
    return update + weight_decay * param


def add_decayed_weights(weight_decay: Any = 0.0, mask: Mask = None) -> Transform:
    """Add weight decay to the update: `u + weight_decay * p`.

    Args:
        weight_decay: The weight decay coefficient: a number or a schedule.
        mask: Which parameters get weight decay, as for `masked`. None means all.
    """
    transform = decay_weights(weight_decay) if weight_decay != 0 else identity()
    return transform if mask is None else masked(transform, mask)


@stage
def clip(update: Array, param: Array, state: Slots, max_delta: NonNegative) -> Array:
    """Clip each element of the update.

    Args:
        max_delta: The maximum absolute value.
    """
    return np.clip(update, -max_delta, max_delta)


@stage
def clip_by_block_rms(update: Array, param: Array, state: Slots, threshold: Positive) -> Array:
    """Clip each tensor's update by its root mean square.

    Args:
        threshold: The maximum root mean square.
    """
    return update * (1 / np.maximum(1, np.sqrt(np.mean(update * update)) / threshold))


class _GlobalClip(Stage):
    """The stage behind `clip_by_global_norm`, which needs all tensors at once."""

    def apply(self, updates: Leaves, state: State, params: Params) -> tuple[Leaves, State]:
        limit, norm = self.settings_at(state["count"])["max_norm"], norm_of(updates)
        factor = select(norm <= limit, 1.0, limit / norm)
        _, state = super().apply({}, state, params)
        return {name: cast(update * factor, update) for name, update in updates.items()}, state


@checked
def clip_by_global_norm(max_norm: Positive) -> Stage:
    """Clip the updates by their global norm, scaling all tensors by the same factor.

    Args:
        max_norm: The maximum L2 norm over all tensors.
    """

    def clip_by_global_norm(update: Array, param: Array, state: Slots, max_norm: float) -> Array:
        return update

    return _GlobalClip(clip_by_global_norm, {"max_norm": max_norm})


@stage
def trace(
    update: Array, param: Array, state: Slots, decay: Fraction, nesterov: bool = False
) -> Array:
    """Add momentum: m = u + decay·m.

    Args:
        decay: The decay rate of m.
        nesterov: Whether to return u + decay·m, in place of m.
    """
    state.trace = update + decay * state.trace
    return update + decay * state.trace if nesterov else state.trace


@stage
def scale_by_trust_ratio(
    update: Array,
    param: Array,
    state: Slots,
    min_norm: NonNegative = 0.0,
    trust_coefficient: Positive = 1.0,
    eps: NonNegative = 0.0,
) -> Array:
    """Scale each tensor's update by its trust ratio, `trust_coefficient * ‖p‖ / (‖u‖ + eps)`.

    The ratio is 1 if a norm is 0. You et al. 2017 (LARS) and 2019 (LAMB).

    Args:
        min_norm: The lower bound of both norms.
        trust_coefficient: The multiplier of the trust ratio.
        eps: Added to the update's norm.
    """
    param_norm = np.maximum(np.sqrt(np.sum(param * param)), min_norm)
    update_norm = np.maximum(np.sqrt(np.sum(update * update)), min_norm)
    ratio = trust_coefficient * param_norm / (update_norm + eps)
    return update * select((param_norm == 0) | (update_norm == 0), 1.0, ratio)


@stage
def scale_by_param_block_rms(
    update: Array, param: Array, state: Slots, min_scale: NonNegative = 1e-3
) -> Array:
    """Multiply each tensor's update by the root mean square of its parameter.

    Args:
        min_scale: The lower bound of the multiplier.
    """
    return update * np.maximum(np.sqrt(np.mean(param * param)), min_scale)
