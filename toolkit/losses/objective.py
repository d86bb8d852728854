"""The loss of a run, as terms that add up exactly over micro-batches and over an epoch.

Each term is a total over a count. Totals and counts add over parts; the count of a batch is known
from its targets before it is split.
"""

import functools
import math
from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from toolkit.autodiff import Operand, Tensor
from toolkit.backend import Array
from toolkit.backend.arrays import as_number
from toolkit.losses.categorical import cross_entropy, label_mass, nll
from toolkit.losses.forms import Form
from toolkit.losses.links import Unscaler
from toolkit.losses.pointwise import l1


@dataclass(frozen=True)
class Term(ABC):
    """One term of a run's loss, which enters it times `scale`.

    `summed` terms train on their total, and the others on their mean. Both report the mean.
    """

    name: str
    scale: float
    summed: bool
    by_example: bool = field(default=False, kw_only=True)
    """Whether outputs are [N, outputs]. A third axis, in the middle, is then an ensemble's."""

    def members(self, outputs: Operand) -> int:
        """Count the ensemble members in the outputs. It is 0 for a single model."""
        return outputs.shape[1] if self.by_example and outputs.ndim == 3 else 0

    @abstractmethod
    def total(self, outputs: Operand, targets: Array, batch: int) -> tuple[Operand, float]:
        """Compute the term on one part of a batch: a scalar, and the factor that makes it a total.

        `batch` is the number of examples in the whole batch for its first part, and else 0.
        """

    def count(self, targets: Array) -> float:
        """Count what the mean over these targets divides by."""
        return len(targets)

    def ignored_label(self, targets: Array) -> int | None:
        """Return the ignored label, if `count` simply counts the other int64 labels."""
        return None


@dataclass(frozen=True)
class TargetLoss(Term):
    """A loss of outputs against targets. Of an ensemble, it is the mean of the members' losses."""

    function: Callable[..., Operand]
    settings: Mapping[str, Any]
    form: Form
    unscale: Unscaler | None = None
    reshapes: bool = False
    """Whether flat outputs take the shape of targets that have as many elements."""

    @functools.cached_property
    def _summing(self) -> dict[str, Any]:
        return {**self.settings, "reduction": "sum"}

    def total(self, outputs: Operand, targets: Array, batch: int) -> tuple[Operand, float]:
        if members := self.members(outputs):
            rows = outputs.reshape((-1, outputs.shape[2]))
            value, factor = self.total(rows, targets.repeat(members, axis=0), batch)
            return value, factor / members
        if self.reshapes and outputs.shape[1:] == (math.prod(targets.shape[1:]),):
            outputs = outputs.reshape(targets.shape)
        if self.unscale:
            outputs, targets = self.unscale(outputs, targets)
        if self.function is nll and targets.dtype.kind == "f":
            # Against the mixed targets of MixUp, the two losses are one.
            return cross_entropy(outputs, targets, self.settings["weight"], reduction="sum"), 1
        arguments = self.form.arguments(outputs, targets, self.settings)
        if self.form.by_label:
            return self.function(*arguments, **self._summing), 1
        return self.function(*arguments, **self.settings), 1 if self.summed else len(targets)

    def count(self, targets: Array) -> float:
        if not self.form.by_label or targets.dtype.kind == "f":
            return len(targets)
        mass = label_mass(targets, self.settings["weight"], self.settings["ignore_index"])
        count: float = as_number(mass)
        return count

    def ignored_label(self, targets: Array) -> int | None:
        counts_labels = self.form.by_label and targets.dtype == "int64"
        return (
            self.settings["ignore_index"]
            if counts_labels and self.settings["weight"] is None
            else None
        )


@dataclass(frozen=True)
class OutputPenalty(Term):
    """An L1 penalty on the model's outputs."""

    def total(self, outputs: Operand, targets: Array, batch: int) -> tuple[Operand, float]:
        factor = 1 / (self.members(outputs) or 1) if self.summed else len(outputs) / outputs.size
        return l1(outputs), factor


@dataclass(frozen=True)
class WeightPenalty(Term):
    """An L1 penalty on some parameters. It is added once for each batch, however that is cut."""

    parameters: Sequence[Tensor]
    divisor: int

    def total(self, outputs: Operand, targets: Array, batch: int) -> tuple[Operand, float]:
        if not batch:
            return 0.0, 0
        return sum(l1(each) for each in self.parameters), batch / self.divisor


class Tally:
    """Totals and counts of each term over batches, in float64."""

    def __init__(self, terms: Sequence[Term]) -> None:
        self.terms = terms
        self.totals, self.counts = [0.0] * len(terms), [0.0] * len(terms)

    def add(self, totals: Sequence[float], counts: Sequence[float]) -> None:
        """Add one batch's total and count of each term."""
        for place, (total, count) in enumerate(zip(totals, counts, strict=True)):
            self.totals[place] += total
            self.counts[place] += count

    def means(self) -> dict[str, float]:
        """Give `loss`, and `loss/<term>` before its scale if there are several terms."""
        means = [total / (n or 1) for total, n in zip(self.totals, self.counts, strict=True)]
        pairs = list(zip(self.terms, means, strict=True))
        each = {f"loss/{term.name}": mean for term, mean in pairs} if len(pairs) > 1 else {}
        return {"loss": sum(term.scale * mean for term, mean in pairs), **each}
