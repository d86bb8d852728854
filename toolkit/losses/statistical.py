"""Losses for counts, skewed amounts and intervals. The mean is over all elements."""

import math
from collections.abc import Sequence
from typing import Annotated

from toolkit import ops
from toolkit.autodiff import Operand, value_of
from toolkit.errors import UserError
from toolkit.losses.pointwise import require_within
from toolkit.losses.reduction import Reduction, as_floats, paired, reduce
from toolkit.settings import Positive, Range, checked

Power = Annotated[float, Range("a number from 1 to 10", lambda x: 1 <= x <= 10)]
Level = Annotated[float, Range("a number above 0 and below 1", lambda x: 0 < x < 1)]


@checked
def poisson(
    input: Operand,
    target: Operand,
    *,
    log_input: bool = True,
    full: bool = False,
    eps: Positive = 1e-8,
    reduction: Reduction = "mean",
) -> Operand:
    """Compute the Poisson loss, rate − target·log(rate), as PyTorch's `poisson_nll_loss`.

    Args:
        input: The logarithm of the rate, or the rate itself, of any shape.
        target: Counts, of the same shape as `input`.
        log_input: Whether `input` is the logarithm.
        full: Whether to add Stirling's approximation of log(target!), where the target is above 1.
        eps: Added to a rate before its logarithm is taken.
        reduction: "mean", "sum", or "none" for the unreduced losses.
    """
    input, target = paired(input, target)
    rate, logs = (ops.exp(input), input) if log_input else (input, ops.log(input + float(eps)))
    losses = rate - target * logs
    if full:
        is_large = value_of(target).real > 1
        large = ops.where(is_large, target, 1)
        stirling = large * ops.log(large) - large + 0.5 * ops.log(2 * math.pi * large)
        losses = losses + ops.where(is_large, stirling, 0)
    return reduce(losses, reduction)


@checked
def tweedie(
    input: Operand,
    target: Operand,
    *,
    power: Power = 1.5,
    log_input: bool = False,
    reduction: Reduction = "mean",
) -> Operand:
    """Compute the Tweedie deviance, as scikit-learn's `mean_tweedie_deviance`.

    Args:
        input: The predicted mean, which is above 0, or its logarithm, of any shape.
        target: The targets, of the same shape as `input`. They must be at least 0, and above 0 if
            `power` is 2 or more.
        power: The variance grows as the mean to this power. 1 is Poisson and 2 is Gamma. Powers
            between them suit amounts with exact zeros.
        log_input: Whether `input` is the logarithm.
        reduction: "mean", "sum", or "none" for the unreduced losses.
    """
    input, target = paired(input, target)
    require_within(value_of(target), 0, math.inf, "targets must be at least 0")
    p, logs = float(power), input if log_input else ops.log(input)
    if p == 1:
        own = ops.log(ops.where(value_of(target).real > 0, target, 1))
        half = target * (own - logs - 1) + ops.exp(logs)
    elif p == 2:
        half = logs - ops.log(target) + target * ops.exp(-logs) - 1
    else:
        half = ops.exp((2 - p) * logs) / (2 - p) - target * ops.exp((1 - p) * logs) / (1 - p)
        half = half + target ** (2 - p) / ((1 - p) * (2 - p))
    return reduce(2 * half, reduction)


def quantile(
    input: Operand,
    target: Operand,
    *,
    quantiles: Sequence[Level] = (0.1, 0.5, 0.9),
    reduction: Reduction = "mean",
) -> Operand:
    """Compute the pinball loss, max(q·r, (q − 1)·r) for r = target − input, at each quantile q.

    For one quantile it is scikit-learn's `mean_pinball_loss`.

    Args:
        input: One prediction for each quantile, [..., Q].
        target: The targets, [...] or [..., 1]. With one quantile they may have the shape of
            `input`.
        quantiles: The Q quantile levels, between 0 and 1, in increasing order.
        reduction: "mean", "sum", or "none" for the unreduced losses.
    """
    levels, input = rising_levels(quantiles), as_floats(input)
    target = ops.constant_like(target, input)
    if len(levels) > 1 or target.shape != input.shape:
        rows = input.shape[:-1]
        if input.shape[-1:] != (len(levels),) or target.shape not in (rows, (*rows, 1)):
            raise UserError(
                f"the input has shape {input.shape} and the target {target.shape}. For "
                f"{len(levels)} quantile(s) they must be [..., {len(levels)}] and [...]."
            )
        target = ops.reshape(target, (*rows, 1))
    errors = target - input
    below = value_of(errors).real < 0
    # Each level is a Python number, which a GPU takes without an upload.
    sides = [
        level - below[..., k] if levels[1:] else level - below for k, level in enumerate(levels)
    ]
    slopes = ops.stack(sides, -1) if levels[1:] else sides[0]
    return reduce(errors * ops.constant_like(slopes, errors), reduction)


def rising_levels(quantiles: Sequence[float]) -> tuple[float, ...]:
    """The levels of a quantile loss, after checking them."""
    levels = tuple(map(float, quantiles))
    if not levels or list(levels) != sorted(set(levels)) or not 0 < levels[0] <= levels[-1] < 1:
        raise UserError(
            f"expected rising numbers between 0 and 1, such as [0.1,0.5,0.9], got {list(levels)}.",
            "quantiles",
        )
    return levels


@checked
def gaussian_nll(
    input: Operand,
    target: Operand,
    var: Operand,
    *,
    full: bool = False,
    eps: Positive = 1e-6,
    reduction: Reduction = "mean",
) -> Operand:
    """Compute (log var + (input − target)²/var)/2, as PyTorch's `gaussian_nll_loss`.

    Args:
        input: The predicted mean, of any shape.
        target: The targets, of the same shape as `input`.
        var: The predicted variance, of the same shape as `input`.
        full: Whether to add the constant log(2π)/2.
        eps: The minimum variance. A smaller one is clamped to it, and still gets the gradient.
        reduction: "mean", "sum", or "none" for the unreduced losses.
    """
    input, target = paired(input, target)
    var = paired(input, var)[1]
    require_within(value_of(var), 0, math.inf, "variances must be at least 0")
    var = var + ops.stop_gradient(ops.clip(var, float(eps)) - var)
    losses = 0.5 * (ops.log(var) + ops.square(input - target) / var)
    return reduce(losses + 0.5 * math.log(2 * math.pi) if full else losses, reduction)
