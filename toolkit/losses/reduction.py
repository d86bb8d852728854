"""What all losses share: how they are reduced, and that shapes never broadcast."""

from typing import Any, Literal, TypeAlias

import numpy as np

from toolkit import ops
from toolkit.autodiff import Differentiated, Operand, Tensor, op, value_of
from toolkit.backend import Array, may_read, namespace
from toolkit.errors import UserError, suggest

Reduction: TypeAlias = Literal["mean", "sum", "none"]


def reduce(losses: Operand, reduction: str, count: Any = None) -> Operand:
    """Reduce losses to their sum or their mean, or leave them as they are.

    The mean divides by `count`, by default the number of losses. With a count of 0 the mean is 0.
    """
    if reduction == "none":
        return losses
    if reduction == "sum":
        return ops.sum(losses)
    if reduction != "mean":
        hint = suggest(reduction, ["mean", "sum", "none"])
        raise UserError(f"there is no {reduction!r}. {hint}", "reduction")
    count = losses.size if count is None else count
    return ops.sum(losses) / (count + (count == 0))


@op
def widen(x: Operand) -> Differentiated:
    """Convert float16 to float32.

    A finite gradient that float16 cannot hold becomes its largest value.
    """
    xp, limit = namespace(x), float(np.finfo(x.dtype).max)

    def backward(dy: Array) -> tuple[Array]:
        return (xp.where(xp.isinf(dy), dy, xp.clip(dy, -limit, limit)).astype(x.dtype),)

    return x.astype(np.float32), backward


def as_floats(x: Operand) -> Operand:
    """Convert an input to float32 or wider: float16 cannot hold a sum to three decimals."""
    x = x if isinstance(x, Tensor) else namespace(x).asarray(x)
    if x.dtype.kind not in "fc":
        return x.astype(np.float64)
    return widen(x) if x.dtype.itemsize < 4 else x


def paired(input: Operand, target: Operand) -> tuple[Operand, Operand]:
    """Convert an input and its target to one precision, and refuse shapes that differ."""
    input = as_floats(input)
    target = ops.constant_like(target, input)
    if input.shape != target.shape:
        raise UserError(
            f"the input has shape {input.shape} and the target {target.shape}. "
            "Losses never broadcast: reshape one to match the other."
        )
    return input, target


def class_weights(weight: Any, x: Operand, name: str = "weight") -> Operand:
    """Check and convert one weight for each place on the last axis of `x`. None stays None."""
    if weight is None:
        return None
    weight = ops.constant_like(weight, x)
    if weight.shape != x.shape[-1:]:
        raise UserError(
            f"expected one for each class, shape {x.shape[-1:]}, got {weight.shape}.", name
        )
    if may_read(value_of(weight)) and not np.all((weight >= 0) & np.isfinite(weight)):
        raise UserError(f"expected finite numbers of at least 0, got {weight.tolist()}.", name)
    return weight
