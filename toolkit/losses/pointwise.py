"""Losses that compare each element with its own target. The mean is over all elements."""

from typing import Any, Literal

import numpy as np

from toolkit import ops
from toolkit.autodiff import Differentiated, Operand, op, value_of
from toolkit.backend import Array, may_read, namespace, to_host
from toolkit.errors import UserError
from toolkit.losses.reduction import Reduction, as_floats, class_weights, paired, reduce
from toolkit.ops.activations import logistic
from toolkit.ops.arithmetic import real_sign
from toolkit.settings import NonNegative, Positive, checked

# PyTorch holds this bound in single precision.
_LEAST_SPREAD = float(np.float32(1e-12))


def mse(input: Operand, target: Operand, *, reduction: Reduction = "mean") -> Operand:
    """Compute the squared error, (input − target)².

    Args:
        input: Predictions of any shape.
        target: The targets, of the same shape as `input`.
        reduction: "mean", "sum", or "none" for the unreduced losses.
    """
    return reduce(ops.square(ops.subtract(*paired(input, target))), reduction)


def mae(input: Operand, target: Operand, *, reduction: Reduction = "mean") -> Operand:
    """Compute the absolute error, |input − target|, with gradient 0 where they are equal.

    Args:
        input: Predictions of any shape.
        target: The targets, of the same shape as `input`.
        reduction: "mean", "sum", or "none" for the unreduced losses.
    """
    return reduce(ops.abs(ops.subtract(*paired(input, target))), reduction)


@op
def huber_of(residual: Operand, delta: float) -> Differentiated:
    """Compute the Huber loss of each residual."""
    outside = abs(residual.real) > delta
    slope = namespace(residual).where(outside, delta * real_sign(residual), residual)
    return slope * (residual - slope / 2), lambda dy: (dy * slope,)


@checked
def huber(
    input: Operand, target: Operand, *, delta: Positive = 1.0, reduction: Reduction = "mean"
) -> Operand:
    """Compute the Huber loss of r = input − target.

    It is r²/2 where |r| ≤ delta, and delta·(|r| − delta/2) beyond.

    Args:
        input: Predictions of any shape.
        target: The targets, of the same shape as `input`.
        delta: The size of the error at which the loss turns from quadratic to linear.
        reduction: "mean", "sum", or "none" for the unreduced losses.
    """
    return reduce(huber_of(ops.subtract(*paired(input, target)), float(delta)), reduction)


@checked
def hinge(
    input: Operand, target: Operand, *, margin: NonNegative = 1.0, reduction: Reduction = "mean"
) -> Operand:
    """Compute the hinge loss, max(0, margin − input·target).

    Args:
        input: Scores of any shape.
        target: +1 or −1, of the same shape as `input`.
        margin: The value of input·target from which the loss is 0.
        reduction: "mean", "sum", or "none" for the unreduced losses.
    """
    input, target = paired(input, target)
    signs = value_of(target)
    rule = "targets must be ±1 (from 0 and 1, take 2·y − 1)"
    require_within(signs, -1, 1, rule, ends_only=True)
    return reduce(ops.relu(float(margin) - input * target), reduction)


@op
def softplus(x: Operand) -> Differentiated:
    """Compute log(1 + e^x), without overflow."""
    xp = namespace(x)
    positive = x.real > 0
    y = xp.where(positive, x, 0) + xp.log1p(xp.exp(xp.where(positive, -x, x)))
    return y, lambda dy: (dy * logistic(x),)


@op
def surprise(p: Operand, of_complement: bool = False) -> Differentiated:
    """Compute −log p or −log(1 − p), at most 100.

    As in PyTorch, the gradient divides by 1e-12 or more.
    """
    xp = namespace(p)
    # The rest is never taken from 1 − p, which has lost all of a small p.
    chance, rest = (1 - p, -p) if of_complement else (p, 1 - p)
    floor = chance.real <= np.exp(-100.0)
    inside = xp.where(floor, 0.5, p)
    y = xp.where(floor, 100, -(xp.log1p(-inside) if of_complement else xp.log(inside)))
    spread = p * (1 - p)
    return y, lambda dy: (
        -dy * rest / xp.where(spread.real < _LEAST_SPREAD, _LEAST_SPREAD, spread),
    )


@checked
def bce(
    input: Operand,
    target: Operand,
    *,
    weight: Any = None,
    pos_weight: Any = None,
    inputs: Literal["logits", "probs"] = "logits",
    reduction: Reduction = "mean",
) -> Operand:
    """Compute the binary cross-entropy.

    It is `-weight * (pos_weight * t * log(p) + (1 - t) * log(1 - p))`, for a target t.

    Args:
        input: Logits, whose sigmoid is p, or p itself, [..., C].
        target: The targets, from 0 to 1, of the same shape as `input`.
        weight: One weight for each class, [C], or None.
        pos_weight: The weight of each class's positives, [C], or None.
        inputs: What `input` holds: "logits" or "probs".
        reduction: "mean", "sum", or "none" for the unreduced losses.
    """
    input, target = paired(input, target)
    require_within(value_of(target), 0, 1, "targets must be from 0 to 1")
    if inputs == "probs":
        require_within(value_of(input), 0, 1, "with inputs='probs', inputs must be from 0 to 1")
        if_true, if_false = surprise(input), surprise(input, of_complement=True)
    else:
        if_true, if_false = softplus(-input), softplus(input)
    if pos_weight is not None:
        if_true = if_true * class_weights(pos_weight, input, "pos_weight")
    losses = target * if_true + (1 - target) * if_false
    return reduce(losses if weight is None else losses * class_weights(weight, input), reduction)


@checked
def focal(
    input: Operand,
    target: Operand,
    *,
    alpha: float | None = 0.25,
    gamma: NonNegative = 2.0,
    reduction: Reduction = "mean",
) -> Operand:
    """Compute the focal loss: `bce` on logits, times `(1 - p_t)**gamma`.

    `p_t` is the predicted probability of the target. Lin et al. 2017, as torchvision's
    `sigmoid_focal_loss`.

    Args:
        input: Logits of any shape.
        target: The targets, from 0 to 1, of the same shape as `input`.
        alpha: The weight of positives; negatives get 1 − alpha. None or −1 weighs both by 1.
        gamma: The focusing parameter: how strongly easy examples are down-weighted.
        reduction: "mean", "sum", or "none" for the unreduced losses.
    """
    if alpha is not None and alpha != -1 and not 0 <= alpha <= 1:
        raise UserError(f"expected a number from 0 to 1, or none, got {alpha}.", "alpha")
    input, target = paired(input, target)
    missed = target * ops.sigmoid(-input) + (1 - target) * ops.sigmoid(input)
    # At exactly 0, a gamma below 1 would have an infinite slope.
    missed = ops.clip(missed, float(np.finfo(input.dtype).tiny))
    losses = bce(input, target, reduction="none") * missed ** float(gamma)
    if alpha is not None and alpha >= 0:
        losses = losses * (float(alpha) * target + (1 - float(alpha)) * (1 - target))
    return reduce(losses, reduction)


def kl_div(
    input: Operand, target: Operand, *, log_target: bool = False, reduction: Reduction = "mean"
) -> Operand:
    """Compute the Kullback-Leibler divergence, target·(log target − input).

    It is 0 where the target is 0. The mean divides by the batch size, as PyTorch's `batchmean`
    does.

    Args:
        input: Log-probabilities [N, ...].
        target: Probabilities, of the same shape as `input`.
        log_target: Whether the target holds log-probabilities too.
        reduction: "mean", "sum", or "none" for the unreduced losses.
    """
    input, target = paired(input, target)
    if log_target:
        present = value_of(target).real != -np.inf
        logs, target = ops.where(present, target, 0), ops.exp(target)
    else:
        require_within(value_of(target), 0, np.inf, "targets must be probabilities")
        present = value_of(target).real != 0
        logs = ops.log(ops.where(present, target, 1))
    losses = target * (logs - ops.where(present, input, 0))
    return reduce(losses, reduction, len(input) if input.ndim else 1)


@checked
def l1(input: Operand, *, strength: NonNegative = 1.0, reduction: Reduction = "sum") -> Operand:
    """Compute strength·|input|, a penalty on outputs or on weights. The gradient at 0 is 0.

    Args:
        input: Values of any shape.
        strength: The factor of the penalty.
        reduction: "mean", "sum", or "none" for the unreduced losses.
    """
    return reduce(float(strength) * ops.abs(as_floats(input)), reduction)


def require_within(
    values: Array, low: float, high: float, rule: str, ends_only: bool = False
) -> None:
    """Refuse values outside [low, high], or with `ends_only`, any but those two."""
    if may_read(values):
        outside = (values.real < low) | (values.real > high)
        if ends_only:
            outside |= (values.real > low) & (values.real < high)
        if outside.any():
            raise UserError(f"{rule}, but one is {to_host(values)[to_host(outside)][0].real:g}.")
