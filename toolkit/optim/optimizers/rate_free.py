"""Optimizers that need no schedule, or no tuned learning rate."""

from typing import Literal

from toolkit import schedules
from toolkit.optim.combinators import chain
from toolkit.optim.stages import adaptive
from toolkit.optim.stages.averaging import schedule_free
from toolkit.optim.stages.basic import Rate, add_decayed_weights, scale_by_learning_rate
from toolkit.optim.stages.step_sizes import scale_by_polyak, scale_by_prodigy
from toolkit.optim.transform import Mask, Transform
from toolkit.settings import Fraction, NonNegative, checked


@checked
def schedule_free_adamw(
    learning_rate: NonNegative | schedules.Schedule = 0.0025,
    warmup_steps: int | None = None,
    b1: float = 0.9,
    b2: Fraction = 0.999,
    eps: float = 1e-8,
    weight_decay: float = 0.0,
    weight_lr_power: float = 2.0,
) -> Transform:
    """Schedule-free AdamW, with weight averaging in place of momentum and a decay schedule.

    Evaluate with the weights that its `eval_params` returns.

    Args:
        learning_rate: The learning rate: a number or a schedule.
        warmup_steps: The number of updates of a linear warm-up from 0, or None.
        b1: The weight of the average in the point at which gradients are taken.
        b2: The decay rate of the second moment v.
        eps: Added to the denominator, outside the square root.
        weight_decay: The weight decay coefficient, which the learning rate multiplies.
        weight_lr_power: An update's weight in the average is the largest learning rate so far, to
            this power.
    """
    peak, ramp = learning_rate, schedules.warmup_linear(0.0, 1.0, warmup_steps or 0)

    def rate(count: int) -> float:
        return ramp(count) * (peak(count) if callable(peak) else peak)

    base = chain(
        adaptive.scale_by_rms(b2, eps, bias_correction=True),
        add_decayed_weights(weight_decay),
        scale_by_learning_rate(rate),
    )
    return schedule_free(base, rate, b1, weight_lr_power)


def prodigy(
    learning_rate: Rate = 1.0,
    betas: tuple[float, float] = (0.9, 0.999),
    beta3: float | None = None,
    eps: float = 1e-8,
    estim_lr0: float = 1e-6,
    estim_lr_coef: float = 1.0,
    weight_decay: float = 0.0,
    safeguard_warmup: bool = False,
    weight_decay_mask: Mask = None,
) -> Transform:
    """The Prodigy optimizer: AdamW with a learning rate that it estimates itself.

    `scale_by_prodigy` has the details.

    Args:
        learning_rate: A multiplier of the estimated learning rate: a number or a schedule.
        betas: The decay rates of the first and the second moment.
        beta3: The decay rate of the sums behind the estimate. None means `sqrt(betas[1])`.
        eps: Added to the denominator, times the estimate.
        estim_lr0: The initial estimate of the learning rate.
        estim_lr_coef: A multiplier of the estimate.
        weight_decay: The weight decay coefficient, which the learning rate multiplies.
        safeguard_warmup: Whether a warm-up is kept from inflating the estimate.
        weight_decay_mask: Which parameters get weight decay, as for `masked`. None means all.
    """
    decay = add_decayed_weights(weight_decay, weight_decay_mask)
    rule = scale_by_prodigy(
        learning_rate,
        *betas,
        beta3,
        eps,
        estim_lr0,
        estim_lr_coef,
        safeguard_warmup=safeguard_warmup,
        weight_decay_stage=decay,
    )
    return chain(rule, scale_by_learning_rate(learning_rate))


@checked
def polyak_sgd(
    max_learning_rate: float = 1.0,
    scaling: Rate = 1.0,
    f_min: float = 0.0,
    eps: float = 0.0,
    variant: Literal["sps", "sps+"] = "sps",
) -> Transform:
    """Gradient descent with Polyak's step size. Its `update` needs `value`, the loss.

    Args:
        max_learning_rate: The maximum step size.
        scaling: A multiplier of the gradient: a number or a schedule. As in optax, it is applied
            before the norm is taken.
        f_min: A lower bound of the loss.
        eps: Added to the squared norm.
        variant: "sps", or "sps+", with which a loss below `f_min` makes no step.
    """
    rule = scale_by_polyak(f_min, max_learning_rate, eps, nonnegative=variant == "sps+")
    return chain(scale_by_learning_rate(scaling), rule)
