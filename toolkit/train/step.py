"""The gradient of one batch."""

from collections.abc import Sequence
from typing import TypeAlias

from toolkit.autodiff import Tape, Tensor, value_of
from toolkit.backend import Array, FlatBuffer, to_host
from toolkit.backend.arrays import on_device_of
from toolkit.backend.ranks import ALONE, Ranks
from toolkit.losses.native import finite_loss
from toolkit.losses.objective import Term
from toolkit.nn import Module
from toolkit.nn.mode import Observations, TrainingPass, update_statistics
from toolkit.nn.module import Statistic, members
from toolkit.train.batch_loss import BatchLoss, DeviceLossSum, LossSum, loss_in

Sum: TypeAlias = LossSum | DeviceLossSum


class GradientStep:
    """The loss of a batch, as a function that also writes its gradient into `grads`.

    Each of the `ranks` takes its share of the batch and cuts that into `parts`, over which loss and
    gradient are summed in order. A parameter that `grads` lacks is frozen, and gets no gradient.
    """

    def __init__(
        self,
        model: Module,
        terms: Sequence[Term],
        grads: FlatBuffer,
        seed: int,
        parts: int = 1,
        ranks: Ranks = ALONE,
    ) -> None:
        self.model, self.terms, self.grads, self.seed, self.parts = model, terms, grads, seed, parts
        parameters = dict(model.named_parameters())
        self.buffers: dict[Tensor, Array] = {parameters[k]: x for k, x in grads.views.items()}
        self.ranks, self._statistics = ranks, [each for _, each in members(model, Statistic)]
        self._measured: list[tuple[int, Observations]] = []
        self.is_one_pass = parts == ranks.size == 1

    def __call__(
        self, inputs: Array, targets: Array, step: int, backward: bool = True
    ) -> BatchLoss:
        """The loss, and with `backward` its gradient. Complex weights give a complex loss."""
        total = LossSum(self.terms, targets, self.grads.flat)
        native = self.add_to(total, inputs, targets, step, backward)
        if self.ranks.size > 1:
            total.totals = self._over_all_ranks(total.totals, backward)
        return native or total.result()

    def again(self, inputs: Array, targets: Array, step: int, backward: bool = True) -> BatchLoss:
        """A further call on the same batch. Running statistics still follow the first."""
        measured = self._measured
        loss = self(inputs, targets, step, backward)
        self._measured = measured
        return loss

    def add_to(
        self, total: Sum, inputs: Array, targets: Array, step: int, backward: bool = True
    ) -> BatchLoss | None:
        """Add this rank's share of the loss to `total`, and with `backward` make its gradient.

        If a job computes the whole loss, that is returned, and `total` stays as it is.
        """
        size, own, native = len(inputs), self.ranks.share(len(inputs)), None
        parts = min(self.parts, len(own))
        if backward:
            self._measured = []
            if not parts:
                self.grads.flat.fill(0)
        for part in range(parts):
            start, stop = (own.start + len(own) * each // parts for each in (part, part + 1))
            with Tape() as tape, TrainingPass(self.seed, step, start) as mode:
                outputs = self.model(inputs[start:stop])
                if self.is_one_pass and (found := finite_loss(self.terms, outputs, targets)):
                    native = loss_in(found[0])
                    seeds = {outputs: found[1]} if isinstance(outputs, Tensor) else {}
                else:
                    seeds = self.add_terms(
                        outputs, targets[start:stop], 0 if start else size, total
                    )
            if backward:
                tape.backward(seeds, self.buffers, add=part > 0)
                self._measured += [(stop - start, mode.observed)] if mode.observed else []
        return native

    def _over_all_ranks(self, totals: list[float], backward: bool) -> list[float]:
        """Sum over the ranks. Each adds the same numbers in the same order, so all decide alike."""
        if not backward:
            return [sum(each) for each in zip(*self.ranks.gather(totals), strict=True)]
        known, flat = self._statistics, self.grads.flat
        measured = [
            (size, [(known.index(statistic), to_host(x), rate) for statistic, x, rate in observed])
            for size, observed in self._measured
        ]
        heard = self.ranks.gather_and_sum((totals, measured), flat)
        self._measured = [
            (size, [(known[place], on_device_of(flat, x), rate) for place, x, rate in observed])
            for _, theirs in heard
            for size, observed in theirs
        ]
        return [sum(each) for each in zip(*(theirs for theirs, _ in heard), strict=True)]

    def add_terms(
        self, outputs: Tensor, targets: Array, batch: int, total: Sum
    ) -> dict[Tensor, Array]:
        """Add each term to its total. Returns the output gradients of the backward pass."""
        seeds = {}
        for place, term in enumerate(self.terms):
            value, factor = term.total(outputs, targets, batch)
            seed = total.add(place, value_of(value), factor)
            if isinstance(value, Tensor):
                seeds[value] = seed
        return seeds

    def measured(self, examples: int, observed: Observations) -> None:
        """Keep the batch statistics of a forward pass that the caller has run itself."""
        self._measured = [(examples, observed)] if observed else []

    def keep_statistics(self, unless: Array = None) -> None:
        """Move running statistics by what the latest batch measured."""
        if self._measured:
            update_statistics(self._measured, unless)

    def forget_statistics(self) -> None:
        """Let go of the arrays that the latest batch measured."""
        self._measured = []
