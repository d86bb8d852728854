"""Optimizers that look beyond single elements: at whole matrices, or at all weights."""

from toolkit import schedules
from toolkit.backend import trees
from toolkit.backend.trees import Tree
from toolkit.optim.combinators import chain, multi_transform
from toolkit.optim.optimizers.adam_family import adamw
from toolkit.optim.stages.basic import Rate, add_decayed_weights, scale_by_learning_rate
from toolkit.optim.stages.matrices import scale_by_muon
from toolkit.optim.stages.preconditioned import scale_by_shampoo, scale_by_soap
from toolkit.optim.stages.quasi_newton import scale_by_lbfgs
from toolkit.optim.transform import Mask, Transform
from toolkit.settings import Fraction, NonNegative, checked


@checked
def muon(
    learning_rate: Rate,
    *,
    ns_steps: int = 5,
    beta: float = 0.95,
    eps: float = 1e-8,
    weight_decay: float = 0.0,
    weight_decay_mask: Mask = None,
    nesterov: bool = True,
    adam_b1: Fraction = 0.9,
    adam_b2: Fraction = 0.999,
    adam_weight_decay: NonNegative = 0.0,
    adam_learning_rate: NonNegative | schedules.Schedule | None = None,
    consistent_rms: float | None = None,
    output_axis: int = -1,
) -> Transform:
    """The Muon optimizer for the 2D parameters, with AdamW for the rest.

    `scale_by_muon` has the formula.

    Args:
        learning_rate: The learning rate: a number or a schedule.
        ns_steps: The number of Newton-Schulz iterations.
        beta: The decay rate of the momentum.
        eps: Added to the denominators of both Muon and AdamW.
        weight_decay: The weight decay of the matrices.
        weight_decay_mask: Which parameters get weight decay, as for `masked`. By default all do.
        nesterov: Whether to use Nesterov momentum.
        adam_b1: AdamW's `b1`.
        adam_b2: AdamW's `b2`.
        adam_weight_decay: The weight decay of the parameters that AdamW updates.
        adam_learning_rate: AdamW's learning rate, by default `learning_rate`.
        consistent_rms: If given, updates are scaled by this times √max(fan-in, fan-out) instead of
            √max(1, fan-out/fan-in) (Liu et al. 2025).
        output_axis: The axis of the fan-out. By default matrices are [in, out], as in optax. For
            this toolkit's layers pass 0.
    """

    def labels(params: Tree) -> dict[str, str]:
        return {k: "muon" if x.ndim == 2 else "adam" for k, x in trees.flatten(params).items()}

    rule = scale_by_muon(
        ns_steps=ns_steps,
        beta=beta,
        eps=eps,
        nesterov=nesterov,
        consistent_rms=consistent_rms,
        output_axis=output_axis,
    )
    decay = add_decayed_weights(weight_decay, weight_decay_mask)
    rate = learning_rate if adam_learning_rate is None else adam_learning_rate
    rest = adamw(rate, adam_b1, adam_b2, eps, weight_decay=adam_weight_decay, nesterov=nesterov)
    matrices = chain(rule, decay, scale_by_learning_rate(learning_rate))
    return multi_transform({"muon": matrices, "adam": rest}, labels)


def soap(
    learning_rate: Rate,
    b1: float = 0.95,
    b2: float = 0.95,
    eps: float = 1e-8,
    *,
    shampoo_beta: float | None = None,
    precondition_frequency: int = 10,
    max_precondition_dim: int = 2048,
    weight_decay: float = 0.01,
    mask: Mask = None,
) -> Transform:
    """The SOAP optimizer. `scale_by_soap` has the formula.

    Args:
        learning_rate: The learning rate: a number or a schedule.
        b1: The decay rate of the first moment m, the moving average of the gradient.
        b2: The decay rate of the second moment v.
        eps: Added to the denominator, outside the square root.
        shampoo_beta: The decay rate of the Gram matrices. None means `b2`.
        precondition_frequency: The number of updates between two eigendecompositions.
        max_precondition_dim: Axes that are longer than this are not preconditioned.
        weight_decay: The weight decay coefficient, which the learning rate multiplies.
        mask: Which parameters get weight decay, as for `masked`. None means all.
    """
    rule = scale_by_soap(
        b1,
        b2,
        eps,
        shampoo_beta=shampoo_beta,
        precondition_frequency=precondition_frequency,
        max_precondition_dim=max_precondition_dim,
    )
    return chain(
        rule, add_decayed_weights(weight_decay, mask), scale_by_learning_rate(learning_rate)
    )


def shampoo(
    learning_rate: Rate,
    b1: float = 0.9,
    b2: float = 0.999,
    eps: float = 1e-8,
    *,
    shampoo_beta: float = 1.0,
    matrix_eps: float = 1e-6,
    precondition_frequency: int = 10,
    max_precondition_dim: int = 2048,
    weight_decay: float = 0.01,
    mask: Mask = None,
) -> Transform:
    """The Shampoo optimizer, grafted onto Adam. `scale_by_shampoo` has the formula.

    Args:
        learning_rate: The learning rate: a number or a schedule.
        b1: The decay rate of the first moment m, the moving average of the gradient.
        b2: The decay rate of the second moment v.
        eps: Added to the denominator, outside the square root.
        shampoo_beta: The decay rate of the Gram matrices. At 1 they are plain sums.
        matrix_eps: The fraction of the largest eigenvalue that is added to every eigenvalue.
        precondition_frequency: The number of updates between two eigendecompositions.
        max_precondition_dim: Axes that are longer than this are not preconditioned.
        weight_decay: The weight decay coefficient, which the learning rate multiplies.
        mask: Which parameters get weight decay, as for `masked`. None means all.
    """
    rule = scale_by_shampoo(
        b1,
        b2,
        eps,
        shampoo_beta=shampoo_beta,
        matrix_eps=matrix_eps,
        precondition_frequency=precondition_frequency,
        max_precondition_dim=max_precondition_dim,
    )
    return chain(
        rule, add_decayed_weights(weight_decay, mask), scale_by_learning_rate(learning_rate)
    )


def lbfgs(
    learning_rate: Rate = 1.0, memory_size: int = 10, scale_init_precond: bool = True
) -> Transform:
    """The L-BFGS optimizer with a fixed step size. `optimizer=lbfgs` adds a line search.

    Args:
        learning_rate: The learning rate: a number or a schedule.
        memory_size: The number of past differences of parameters and gradients that are kept.
        scale_init_precond: Whether the initial inverse Hessian is scaled by the latest curvature.
            Otherwise it is the identity.
    """
    return chain(
        scale_by_lbfgs(memory_size, scale_init_precond), scale_by_learning_rate(learning_rate)
    )
