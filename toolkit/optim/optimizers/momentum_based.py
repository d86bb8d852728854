"""Optimizers with a momentum of their own design."""

from typing import Any

from toolkit.optim.combinators import chain
from toolkit.optim.stages import adaptive, momenta
from toolkit.optim.stages.basic import Rate, add_decayed_weights, scale_by_learning_rate
from toolkit.optim.transform import Mask, Transform


def adan(
    learning_rate: Rate,
    b1: float = 0.98,
    b2: float = 0.92,
    b3: float = 0.99,
    eps: float = 1e-8,
    eps_root: float = 1e-8,
    weight_decay: float = 0.0,
    mask: Mask = None,
) -> Transform:
    """The Adan optimizer. `scale_by_adan` has the formula.

    Args:
        learning_rate: The learning rate: a number or a schedule.
        b1: The decay rate of the first moment m, the moving average of the gradient.
        b2: The decay rate of the average of the gradient's change.
        b3: The decay rate of the second moment v.
        eps: Added to the denominator, outside the square root.
        eps_root: Added to v, inside the square root.
        weight_decay: The weight decay coefficient, which the learning rate multiplies.
        mask: Which parameters get weight decay, as for `masked`. None means all.
    """
    return chain(
        momenta.scale_by_adan(b1, b2, b3, eps, eps_root),
        add_decayed_weights(weight_decay, mask),
        scale_by_learning_rate(learning_rate),
    )


def adopt(
    learning_rate: Rate,
    b1: float = 0.9,
    b2: float = 0.9999,
    eps: float = 1e-6,
    *,
    nesterov: bool = False,
    use_clipping: bool = True,
    weight_decay: float = 0.0,
    mask: Mask = None,
) -> Transform:
    """The ADOPT optimizer. `scale_by_adopt` has the formula.

    Args:
        learning_rate: The learning rate: a number or a schedule.
        b1: The decay rate of the momentum.
        b2: The decay rate of the second moment v.
        eps: The lower bound of the denominator.
        nesterov: Whether to use Nesterov momentum.
        use_clipping: Whether to clip the normalised gradient to ±(t − 1)^¼.
        weight_decay: The weight decay coefficient, which the learning rate multiplies.
        mask: Which parameters get weight decay, as for `masked`. None means all.
    """
    return chain(
        momenta.scale_by_adopt(b1, b2, eps, nesterov=nesterov, use_clipping=use_clipping),
        add_decayed_weights(weight_decay, mask),
        scale_by_learning_rate(learning_rate),
    )


def ademamix(
    learning_rate: Rate,
    b1: float = 0.9,
    b2: float = 0.999,
    b3: Any = 0.9999,
    alpha: Any = 5.0,
    eps: float = 1e-8,
    eps_root: float = 0.0,
    *,
    weight_decay: float = 0.0,
    mask: Mask = None,
) -> Transform:
    """The AdEMAMix optimizer. `scale_by_ademamix` has the formula.

    Args:
        learning_rate: The learning rate: a number or a schedule.
        b1: The decay rate of the first moment m, the moving average of the gradient.
        b2: The decay rate of the second moment v.
        b3: The decay rate of the slow average: a number, or a schedule.
        alpha: The weight of the slow average: a number, or a schedule.
        eps: Added to the denominator, outside the square root.
        eps_root: Added to v, inside the square root.
        weight_decay: The weight decay coefficient, which the learning rate multiplies.
        mask: Which parameters get weight decay, as for `masked`. None means all.
    """
    return chain(
        momenta.scale_by_ademamix(b1, b2, b3, alpha, eps, eps_root),
        add_decayed_weights(weight_decay, mask),
        scale_by_learning_rate(learning_rate),
    )


def lion(
    learning_rate: Rate,
    b1: float = 0.9,
    b2: float = 0.99,
    *,
    weight_decay: float = 1e-3,
    mask: Mask = None,
) -> Transform:
    """The Lion optimizer. `scale_by_lion` has the formula.

    Args:
        learning_rate: The learning rate: a number or a schedule.
        b1: The weight of the momentum, against the gradient, in the update's direction.
        b2: The decay rate of the momentum.
        weight_decay: The weight decay coefficient, which the learning rate multiplies.
        mask: Which parameters get weight decay, as for `masked`. None means all.
    """
    return chain(
        adaptive.scale_by_lion(b1, b2),
        add_decayed_weights(weight_decay, mask),
        scale_by_learning_rate(learning_rate),
    )


def signum(
    learning_rate: Rate, beta: float = 0.9, *, weight_decay: float = 0.0, mask: Mask = None
) -> Transform:
    """The Signum optimizer, which steps by the sign of the momentum.

    Args:
        learning_rate: The learning rate: a number or a schedule.
        beta: The decay rate of the momentum.
        weight_decay: The weight decay coefficient, which the learning rate multiplies.
        mask: Which parameters get weight decay, as for `masked`. None means all.
    """
    return chain(
        momenta.scale_by_signum(beta),
        add_decayed_weights(weight_decay, mask),
        scale_by_learning_rate(learning_rate),
    )
