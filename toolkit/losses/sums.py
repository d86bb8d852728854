"""Weighted sums of losses."""

from collections.abc import Mapping

from toolkit.autodiff import Operand, value_of
from toolkit.autodiff.gradient import require_scalar
from toolkit.backend import Array
from toolkit.errors import UserError, under


def weighted_sum(terms: Mapping[str, tuple[float, Operand]]) -> tuple[Operand, dict[str, Array]]:
    """Return the weighted sum Σ scale·loss, and a dict of the unscaled losses by name.

    The pair is what `value_and_grad(..., has_aux=True)` expects.

    Args:
        terms: `{name: (scale, loss)}`, where each loss is a scalar.
    """
    if not terms:
        raise UserError("expected at least one loss.", "terms")
    for name, (_, loss) in terms.items():
        with under(name):
            require_scalar(loss)
    total = sum(float(scale) * loss for scale, loss in terms.values())
    return total, {name: value_of(loss) for name, (_, loss) in terms.items()}
