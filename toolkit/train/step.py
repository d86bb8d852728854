"""The gradient of one batch."""

import operator
from collections.abc import Sequence
from typing import NamedTuple

from toolkit.autodiff import Tape, Tensor, value_of
from toolkit.backend import Array, FlatBuffer
from toolkit.losses.objective import Fit, OutputPenalty, Term
from toolkit.nn import Module
from toolkit.nn.mode import TrainingPass, update_statistics
from toolkit.train.playback import Playback, is_static, record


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
        self._playbacks: dict[tuple[int, ...], Playback | None] = {}
        self.plays_back = False

    def allow_playback(self) -> None:
        """Where that is safe. The model's arrays must stay where they are from now on."""
        of_outputs = all(isinstance(term, Fit | OutputPenalty) for term in self.terms)
        self.plays_back = self.parts == 1 and of_outputs and is_static(self.model)

    def __call__(
        self, inputs: Array, targets: Array, step: int, backward: bool = True
    ) -> BatchLoss:
        """Without `backward` it gives the loss alone, and complex weights give a complex one."""
        size = len(inputs)
        counts = [term.count(targets) for term in self.terms]
        weights = [
            term.scale / (1 if term.summed else count or 1)
            for term, count in zip(self.terms, counts, strict=True)
        ]
        totals = [0.0] * len(counts)
        if backward and self.plays_back and (playback := self._playback(inputs)):
            playback.inputs[...] = inputs
            playback.forward.play()
            with Tape() as tape:
                seeds = self._add_losses(playback.outputs, targets, size, weights, totals)
            tape.backward(seeds, {playback.outputs: playback.slopes})
            playback.backward.play()
        else:
            self._in_parts(inputs, targets, step, backward, weights, totals)
        return BatchLoss(sum(map(operator.mul, weights, totals)), totals, counts)

    def _in_parts(
        self,
        inputs: Array,
        targets: Array,
        step: int,
        backward: bool,
        weights: list[float],
        totals: list[float],
    ) -> None:
        size = len(inputs)
        parts = min(self.parts, size)
        if backward:
            self._passes, self._shares = [], []
        for part in range(parts):
            start, stop = size * part // parts, size * (part + 1) // parts
            with Tape() as tape, TrainingPass(self.seed, step, start) as mode:
                outputs = self.model(inputs[start:stop])
                seeds = self._add_losses(
                    outputs, targets[start:stop], 0 if part else size, weights, totals
                )
            if not backward:
                continue
            tape.backward(seeds, self._homes, add=part > 0)
            if mode.observed:
                self._passes.append(mode)
                self._shares.append((stop - start) / size)

    def _add_losses(
        self, outputs: Tensor, targets: Array, batch: int, weights: list[float], totals: list[float]
    ) -> dict[Tensor, Array]:
        """Add each term to its total. Returns where the backward pass starts."""
        seeds = {}
        for place, term in enumerate(self.terms):
            value, factor = term.total(outputs, targets, batch)
            totals[place] += value_of(value).item() * factor if factor else 0.0
            if isinstance(value, Tensor):
                seeds[value] = self._real(weights[place] * factor)
        return seeds

    def _playback(self, inputs: Array) -> Playback | None:
        if inputs.shape not in self._playbacks:
            self._playbacks[inputs.shape] = record(self.model, inputs, self._homes)
        return self._playbacks[inputs.shape]

    def keep_statistics(self) -> None:
        """Move running statistics by what the latest batch measured."""
        if self._passes:
            update_statistics(self._passes, self._shares)
