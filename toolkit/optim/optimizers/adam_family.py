"""Adam, and the optimizers that change one detail of it."""

from toolkit.optim.combinators import chain
from toolkit.optim.stages import adaptive
from toolkit.optim.stages.basic import (
    Rate,
    add_decayed_weights,
    scale_by_learning_rate,
    scale_by_trust_ratio,
)
from toolkit.optim.stages.gradients import cautious
from toolkit.optim.transform import Mask, Transform


def adam(
    learning_rate: Rate,
    b1: float = 0.9,
    b2: float = 0.999,
    eps: float = 1e-8,
    eps_root: float = 0.0,
    *,
    nesterov: bool = False,
) -> Transform:
    """The Adam optimizer. `scale_by_adam` has the formula.

    Args:
        learning_rate: The learning rate: a number or a schedule.
        b1: The decay rate of the first moment m, the moving average of the gradient.
        b2: The decay rate of the second moment v.
        eps: Added to the denominator, outside the square root.
        eps_root: Added to v, inside the square root.
        nesterov: Whether to use Nesterov momentum.
    """
    rule = adaptive.scale_by_adam(b1, b2, eps, eps_root, nesterov=nesterov)
    return chain(rule, scale_by_learning_rate(learning_rate))


def adamw(
    learning_rate: Rate,
    b1: float = 0.9,
    b2: float = 0.999,
    eps: float = 1e-8,
    eps_root: float = 0.0,
    *,
    weight_decay: float = 0.01,
    mask: Mask = None,
    nesterov: bool = False,
) -> Transform:
    """The AdamW optimizer: Adam with decoupled weight decay. Loshchilov and Hutter 2019.

    The default weight decay is PyTorch's, 0.01, where optax has 1e-4.

    Args:
        learning_rate: The learning rate: a number or a schedule.
        b1: The decay rate of the first moment m, the moving average of the gradient.
        b2: The decay rate of the second moment v.
        eps: Added to the denominator, outside the square root.
        eps_root: Added to v, inside the square root.
        weight_decay: The weight decay coefficient, which the learning rate multiplies.
        mask: Which parameters get weight decay, as for `masked`. None means all.
        nesterov: Whether to use Nesterov momentum.
    """
    return chain(
        adaptive.scale_by_adam(b1, b2, eps, eps_root, nesterov=nesterov),
        add_decayed_weights(weight_decay, mask),
        scale_by_learning_rate(learning_rate),
    )


def nadamw(
    learning_rate: Rate,
    b1: float = 0.9,
    b2: float = 0.999,
    eps: float = 1e-8,
    eps_root: float = 0.0,
    *,
    weight_decay: float = 0.01,
    mask: Mask = None,
) -> Transform:
    """AdamW with Nesterov momentum. Dozat 2016.

    Args:
        learning_rate: The learning rate: a number or a schedule.
        b1: The decay rate of the first moment m, the moving average of the gradient.
        b2: The decay rate of the second moment v.
        eps: Added to the denominator, outside the square root.
        eps_root: Added to v, inside the square root.
        weight_decay: The weight decay coefficient, which the learning rate multiplies.
        mask: Which parameters get weight decay, as for `masked`. None means all.
    """
    return adamw(
        learning_rate, b1, b2, eps, eps_root, weight_decay=weight_decay, mask=mask, nesterov=True
    )


def cautious_adamw(
    learning_rate: Rate,
    b1: float = 0.9,
    b2: float = 0.999,
    eps: float = 1e-8,
    eps_root: float = 0.0,
    *,
    weight_decay: float = 0.01,
    mask: Mask = None,
) -> Transform:
    """Cautious AdamW, which skips elements whose update opposes the gradient. See `cautious`.

    Args:
        learning_rate: The learning rate: a number or a schedule.
        b1: The decay rate of the first moment m, the moving average of the gradient.
        b2: The decay rate of the second moment v.
        eps: Added to the denominator, outside the square root.
        eps_root: Added to v, inside the square root.
        weight_decay: The weight decay coefficient, which the learning rate multiplies.
        mask: Which parameters get weight decay, as for `masked`. None means all.
    """
    return chain(
        adaptive.scale_by_adam(b1, b2, eps, eps_root),
        cautious(),
        add_decayed_weights(weight_decay, mask),
        scale_by_learning_rate(learning_rate),
    )


def amsgrad(
    learning_rate: Rate,
    b1: float = 0.9,
    b2: float = 0.999,
    eps: float = 1e-8,
    eps_root: float = 0.0,
) -> Transform:
    """The AMSGrad optimizer. `scale_by_amsgrad` has the formula.

    Args:
        learning_rate: The learning rate: a number or a schedule.
        b1: The decay rate of the first moment m, the moving average of the gradient.
        b2: The decay rate of the second moment v.
        eps: Added to the denominator, outside the square root.
        eps_root: Added to v, inside the square root.
    """
    rule = adaptive.scale_by_amsgrad(b1, b2, eps, eps_root)
    return chain(rule, scale_by_learning_rate(learning_rate))


def adabelief(
    learning_rate: Rate,
    b1: float = 0.9,
    b2: float = 0.999,
    eps: float = 1e-16,
    eps_root: float = 1e-16,
    *,
    nesterov: bool = False,
) -> Transform:
    """The AdaBelief optimizer. `scale_by_belief` has the formula.

    Args:
        learning_rate: The learning rate: a number or a schedule.
        b1: The decay rate of the first moment m, the moving average of the gradient.
        b2: The decay rate of the second moment v.
        eps: Added to the denominator, outside the square root.
        eps_root: Added to v at each update.
        nesterov: Whether to use Nesterov momentum.
    """
    rule = adaptive.scale_by_belief(b1, b2, eps, eps_root, nesterov=nesterov)
    return chain(rule, scale_by_learning_rate(learning_rate))


def lamb(
    learning_rate: Rate,
    b1: float = 0.9,
    b2: float = 0.999,
    eps: float = 1e-6,
    eps_root: float = 0.0,
    weight_decay: float = 0.01,
    mask: Mask = None,
) -> Transform:
    """The LAMB optimizer: AdamW's direction, scaled to each tensor's own norm. You et al. 2019.

    Args:
        learning_rate: The learning rate: a number or a schedule.
        b1: The decay rate of the first moment m, the moving average of the gradient.
        b2: The decay rate of the second moment v.
        eps: Added to the denominator, outside the square root.
        eps_root: Added to v, inside the square root.
        weight_decay: The weight decay coefficient, which the learning rate multiplies.
        mask: Which parameters get weight decay, as for `masked`. None means all.
    """
    return chain(
        adaptive.scale_by_adam(b1, b2, eps, eps_root),
        add_decayed_weights(weight_decay, mask),
        scale_by_trust_ratio(),
        scale_by_learning_rate(learning_rate),
    )


def radam(
    learning_rate: Rate,
    b1: float = 0.9,
    b2: float = 0.999,
    eps: float = 1e-8,
    eps_root: float = 0.0,
    threshold: float = 5.0,
    *,
    nesterov: bool = False,
) -> Transform:
    """The rectified Adam optimizer. `scale_by_radam` has the formula.

    Args:
        learning_rate: The learning rate: a number or a schedule.
        b1: The decay rate of the first moment m, the moving average of the gradient.
        b2: The decay rate of the second moment v.
        eps: Added to the denominator, outside the square root.
        eps_root: Added to v, inside the square root.
        threshold: The threshold for variance tractability, at least 4. Below it, v is not used.
        nesterov: Whether to use Nesterov momentum.
    """
    rule = adaptive.scale_by_radam(b1, b2, eps, eps_root, threshold, nesterov=nesterov)
    return chain(rule, scale_by_learning_rate(learning_rate))


def yogi(learning_rate: Rate, b1: float = 0.9, b2: float = 0.999, eps: float = 1e-3) -> Transform:
    """The Yogi optimizer. `scale_by_yogi` has the formula.

    Args:
        learning_rate: The learning rate: a number or a schedule.
        b1: The decay rate of the first moment m, the moving average of the gradient.
        b2: The decay rate of the second moment v.
        eps: Added to the denominator, outside the square root.
    """
    return chain(adaptive.scale_by_yogi(b1, b2, eps), scale_by_learning_rate(learning_rate))
