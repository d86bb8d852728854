"""Gradient descent, and the optimizers that scale it without an average of the gradient."""

from typing import Any

from toolkit.backend import Array
from toolkit.optim.combinators import chain, masked
from toolkit.optim.rules import Slots, stage
from toolkit.optim.stages import adaptive
from toolkit.optim.stages.basic import (
    Rate,
    add_decayed_weights,
    clip_by_block_rms,
    identity,
    scale,
    scale_by_learning_rate,
    scale_by_param_block_rms,
    scale_by_trust_ratio,
    trace,
)
from toolkit.optim.stages.matrices import scale_by_factored_rms
from toolkit.optim.transform import Mask, Transform
from toolkit.settings import Fraction, NonNegative, Positive, checked


def _momentum(decay: Any, nesterov: bool = False) -> Transform:
    return trace(decay, nesterov) if decay else identity()


@checked
def sgd(learning_rate: Rate, momentum: Fraction | None = 0.0, nesterov: bool = False) -> Transform:
    """Stochastic gradient descent, optionally with heavy-ball or Nesterov momentum.

    Args:
        learning_rate: The learning rate: a number or a schedule.
        momentum: The momentum coefficient. 0 means no momentum.
        nesterov: Whether to use Nesterov momentum.
    """
    return chain(_momentum(momentum, nesterov), scale_by_learning_rate(learning_rate))


@checked
def rmsprop(
    learning_rate: Rate,
    decay: float = 0.9,
    eps: float = 1e-8,
    *,
    centered: bool = False,
    momentum: Fraction | None = 0.0,
    nesterov: bool = False,
) -> Transform:
    """The RMSprop optimizer. `scale_by_rms` has the formula.

    As in PyTorch, eps is outside the square root, and momentum is applied before the learning rate.

    Args:
        learning_rate: The learning rate: a number or a schedule.
        decay: The decay rate of the averages.
        eps: Added to the denominator, outside the square root.
        centered: Whether to subtract the squared mean of g from v, which makes it a variance.
        momentum: The momentum coefficient. 0 means no momentum.
        nesterov: Whether to use Nesterov momentum.
    """
    return chain(
        adaptive.scale_by_rms(decay, eps, centered=centered),
        _momentum(momentum, nesterov),
        scale_by_learning_rate(learning_rate),
    )


def adagrad(
    learning_rate: Rate, initial_accumulator_value: float = 0.0, eps: float = 1e-8
) -> Transform:
    """The Adagrad optimizer. `scale_by_rss` has the formula.

    Args:
        learning_rate: The learning rate: a number or a schedule.
        initial_accumulator_value: The initial value of the accumulator of g².
        eps: Added to the denominator, outside the square root.
    """
    rule = adaptive.scale_by_rss(initial_accumulator_value, eps)
    return chain(rule, scale_by_learning_rate(learning_rate))


def adadelta(
    learning_rate: Rate = 1.0,
    rho: float = 0.9,
    eps: float = 1e-6,
    weight_decay: float = 0.0,
    weight_decay_mask: Mask = None,
) -> Transform:
    """The Adadelta optimizer. `scale_by_adadelta` has the formula.

    Args:
        learning_rate: The learning rate: a number or a schedule.
        rho: The decay rate of both averages.
        eps: Added inside both square roots.
        weight_decay: The coefficient of the L2 weight decay, which is added to the gradient.
        weight_decay_mask: Which parameters get weight decay, as for `masked`. By default all do.
    """
    return chain(
        add_decayed_weights(weight_decay, weight_decay_mask),
        adaptive.scale_by_adadelta(rho, eps),
        scale_by_learning_rate(learning_rate),
    )


@checked
def lars(
    learning_rate: Rate,
    weight_decay: float = 0.0,
    weight_decay_mask: Mask = True,
    trust_coefficient: float = 0.001,
    eps: float = 0.0,
    trust_ratio_mask: Mask = True,
    momentum: Fraction = 0.9,
    nesterov: bool = False,
) -> Transform:
    """The LARS optimizer: the gradient, scaled to each tensor's norm. You et al. 2017.

    Momentum is applied after the learning rate.

    Args:
        learning_rate: The learning rate: a number or a schedule.
        weight_decay: The weight decay coefficient, which the learning rate multiplies.
        weight_decay_mask: Which parameters get weight decay, as for `masked`. By default all do.
        trust_coefficient: The multiplier of the trust ratio.
        eps: Added to the update's norm.
        trust_ratio_mask: Which parameters get the trust ratio, as for `masked`.
        momentum: The momentum coefficient. 0 means no momentum.
        nesterov: Whether to use Nesterov momentum.
    """
    return chain(
        add_decayed_weights(weight_decay, weight_decay_mask),
        masked(scale_by_trust_ratio(0.0, trust_coefficient, eps), trust_ratio_mask),
        scale_by_learning_rate(learning_rate),
        _momentum(momentum, nesterov),
    )


@stage
def _smooth(update: Array, param: Array, state: Slots, momentum: Fraction) -> Array:
    """Replace the update by its moving average: Adafactor's momentum."""
    state.mu = adaptive.average(state.mu, update, momentum)
    return state.mu


@checked
def adafactor(
    learning_rate: Rate | None = None,
    min_dim_size_to_factor: int = 128,
    decay_rate: float = 0.8,
    *,
    multiply_by_parameter_scale: bool = True,
    clipping_threshold: Positive | None = 1.0,
    momentum: Fraction | None = None,
    weight_decay_rate: NonNegative | None = None,
    eps: NonNegative = 1e-30,
    factored: bool = True,
    weight_decay_mask: Mask = None,
) -> Transform:
    """The Adafactor optimizer. `scale_by_factored_rms` has the formula.

    Args:
        learning_rate: The learning rate: a number or a schedule. None means 1.
        min_dim_size_to_factor: A tensor is factored if its two longest axes have at least this
            size.
        decay_rate: The exponent in the decay rate of v.
        multiply_by_parameter_scale: Whether updates scale with their parameter's root mean square.
        clipping_threshold: The maximum root mean square of a tensor's update, or None.
        momentum: The decay rate of an average of the updates, or None.
        weight_decay_rate: The weight decay, or None. As in optax, the learning rate does not
            multiply it.
        eps: Added to g² before it is averaged.
        factored: Whether large matrices keep only row and column means of v.
        weight_decay_mask: Which parameters get weight decay, as for `masked`. By default all do.
    """
    return chain(
        scale_by_factored_rms(
            factored, decay_rate, min_dim_size_to_factor=min_dim_size_to_factor, epsilon=eps
        ),
        identity() if clipping_threshold is None else clip_by_block_rms(clipping_threshold),
        scale_by_learning_rate(1.0 if learning_rate is None else learning_rate),
        scale_by_param_block_rms() if multiply_by_parameter_scale else identity(),
        _smooth(momentum) if momentum else identity(),
        # The update already points downhill, so the decay is added between two changes of sign.
        scale(-1.0),
        add_decayed_weights(weight_decay_rate or 0.0, weight_decay_mask),
        scale(-1.0),
    )
