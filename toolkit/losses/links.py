"""The outputs that a regression loss expects: how many there are, and their link function."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, Literal, TypeAlias, TypeVar

import numpy as np

from toolkit import ops
from toolkit.autodiff import Operand
from toolkit.backend import Array, namespace
from toolkit.settings import Count, conform

F = TypeVar("F", bound=Callable[..., Any])

Link: TypeAlias = Literal["identity", "log", "logit"]

DECLARATION = "toolkit_outputs"
"""The attribute under which `predicts` keeps a loss's `Outputs`."""


@dataclass(frozen=True)
class Outputs:
    """The meaning of a regression's outputs. For T targets they are `count` blocks of T.

    The first block, through the inverse of the `link`, is the prediction. With `quantiles`, there
    is a block for each of those. If `normal`, the second block is the logarithm of the variance.
    """

    count: int = 1
    link: Link = "identity"
    quantiles: tuple[float, ...] = ()
    normal: bool = False


@dataclass(frozen=True)
class Unscaler:
    """Undoes the standardisation of the targets, for a loss with a link function.

    It returns the targets in their original units, divided by `unit` [T] and at least `floor`. It
    adds `offset` [outputs] to the outputs, so that an untrained model predicts about the mean.
    """

    mean: Array
    scale: Array
    unit: Array
    offset: Array
    floor: float = 0.0

    def __call__(self, outputs: Operand, targets: Array) -> tuple[Operand, Array]:
        xp, own = namespace(targets), (self.mean, self.scale, self.unit, self.offset)
        mean, scale, unit, offset = (ops.constant_like(each, targets) for each in own)
        values = targets * scale + mean
        # Standardising has rounded them, and counts must be whole again.
        rounding = 4 * float(np.finfo(targets.dtype).eps) * (abs(mean) + abs(values))
        values = xp.where(abs(values - xp.rint(values)) <= rounding, xp.rint(values), values)
        return outputs + offset, xp.maximum(values / unit, self.floor)


def link_offsets(link: Link, means: tuple[float, ...]) -> Array:
    """The link of each target's mean, to which a model's output is added. 0 if there is none."""
    mean = np.array(means)
    with np.errstate(all="ignore"):
        linked = np.log(mean / (1 - mean) if link == "logit" else mean)
    return np.where(np.isfinite(linked), linked, 0.0)


def predicts(*, outputs: Count = 1, link: Link = "identity") -> Callable[[F], F]:
    """Make a decorator that declares a custom loss's outputs for each target, and their link.

    The model gets that many outputs, and the first is the prediction.

    Args:
        outputs: The number of outputs for each target.
        link: The link function. With "identity", targets are standardised as usual. With "log" or
            "logit", the loss gets them in their original units, and the first output is the
            logarithm or the log-odds of the prediction.
    """
    declared = Outputs(conform(outputs, Count, "outputs"), conform(link, Link, "link"))

    def declare(loss: F) -> F:
        setattr(loss, DECLARATION, declared)
        return loss

    return declare
