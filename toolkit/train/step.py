"""The gradient of one batch."""

from collections.abc import Sequence
from typing import NamedTuple

from toolkit.autodiff import Tape, Tensor, value_of
from toolkit.backend import Array, FlatBuffer
from toolkit.losses.objective import Term
from toolkit.nn import Module
from toolkit.nn.mode import TrainingPass, update_statistics


class BatchLoss(NamedTuple):
    """The loss that was differentiated, and each term's total and count."""

    value: float
    totals: list[float]
    counts: list[float]


class GradientStep:
    """Cuts a batch into parts, and sums loss and gradient over them in order, into `grads`."""

    def __init__(
        self, model: Module, terms: Sequence[Term], grads: FlatBuffer, seed: int, parts: int
    ) -> None:
        self.model, self.terms, self.grads, self.seed, self.parts = model, terms, grads, seed, parts
        self._homes: dict[Tensor, Array] = {
            parameter: grads.views[name] for name, parameter in model.named_parameters()
        }
        self._real = grads.flat.dtype.type
        self._passes: list[TrainingPass] = []
        self._shares: list[float] = []

    def __call__(
        self, inputs: Array, targets: Array, step: int, backward: bool = True
    ) -> BatchLoss:
        """Without `backward` it gives the loss alone, and complex weights give a complex one."""
        size = len(inputs)
        parts = min(self.parts, size)
        counts = [term.count(targets) for term in self.terms]
        weights = [
            term.scale / (1 if term.summed else count or 1)
            for term, count in zip(self.terms, counts, strict=True)
        ]
        loss, totals = 0.0, [0.0] * len(counts)
        if backward:
            self._passes, self._shares = [], []
        for part in range(parts):
            start, stop = size * part // parts, size * (part + 1) // parts
            seeds: dict[Tensor, Array] = {}
            with Tape() as tape, TrainingPass(self.seed, step, start) as mode:
                outputs = self.model(inputs[start:stop])
                for place, term in enumerate(self.terms):
                    value, factor = term.total(outputs, targets[start:stop], 0 if part else size)
                    total = value_of(value).item() * factor if factor else 0.0
                    totals[place] += total
                    loss += weights[place] * total
                    if isinstance(value, Tensor):
                        seeds[value] = self._real(weights[place] * factor)
            if not backward:
                continue
            tape.backward(seeds, self._homes, add=part > 0)
            if mode.observed:
                self._passes.append(mode)
                self._shares.append((stop - start) / size)
        return BatchLoss(loss, totals, counts)

    def keep_statistics(self) -> None:
        """Move running statistics by what the latest batch measured."""
        if self._passes:
            update_statistics(self._passes, self._shares)
