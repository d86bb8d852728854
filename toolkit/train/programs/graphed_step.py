"""A training step that a GPU replays as a CUDA graph, with one launch in place of dozens."""

import gc
import warnings
from collections import Counter
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np

from toolkit.backend import Array, to_host
from toolkit.backend.cuda.graph import CudaGraph
from toolkit.backend.cuda.launching import empty, packed
from toolkit.backend.cuda.runtime import brief, is_out_of_memory
from toolkit.errors import KernelWarning, UserError
from toolkit.optim import self_check
from toolkit.train.batch_loss import PendingLoss, scratch_row
from toolkit.train.programs.static_models import changing_layers
from toolkit.train.update_rules import UpdateRule

if TYPE_CHECKING:
    from toolkit.train.learner import Learner

# The steps of one shape. The first loads and checks the kernels, and the second is captured. The
# third is replayed too, so that anything which the graph has wrongly kept of the second shows.
_CAPTURED, _CHECKED = 2, 3
_NO_ROOM = "the GPU's memory has no room for a graph's own arrays"
_NOT_CAPTURED = "the model or the loss waits, uploads or calls CuPy's own products"


@dataclass
class _Captured:
    """A graph, and the arrays in which it finds its batch. It may leave out the optimizer."""

    graph: CudaGraph
    inputs: Array
    targets: Array
    has_optimizer: bool


class GraphedSteps:
    """A learner's updates, with a graph for each shape of batch. Results equal the eager ones.

    Where a step cannot be replayed, it warns once and stays eager.
    """

    def __init__(self, learner: "Learner") -> None:
        self._learner, self._is_off = learner, False
        self.forget()

    def forget(self) -> None:
        """Drop all graphs, since the model may have been changed."""
        self._seen: Counter[Any] = Counter()
        self._graphs: dict[Any, _Captured] = {}

    def update(self, inputs: Array, targets: Array, step: int) -> PendingLoss:
        """Queue one update."""
        shapes = inputs.shape, inputs.dtype, targets.shape, targets.dtype
        self._seen[shapes] += 1
        if self._is_off or (seen := self._seen[shapes]) < _CAPTURED:
            return self._learner.queue_update(inputs, targets, step)
        if seen > _CHECKED:
            return self._replay(self._graphs[shapes], inputs, targets, step)
        if seen == _CHECKED:
            return self._check(shapes, inputs, targets, step)
        loss = self._learner.queue_update(inputs, targets, step)
        if captured := self._try_to_capture(inputs, targets, step):
            self._graphs[shapes] = captured
        return loss

    def _try_to_capture(self, inputs: Array, targets: Array, step: int) -> _Captured | None:
        """Capture the whole step, or else all but the optimizer."""
        if names := changing_layers(self._learner.model):
            self._give_up(f"{names[0]} does not say `static = True`")
            return None
        rule = self._learner.rule
        is_replayable = rule.optimizer.is_replayable and type(rule).step is UpdateRule.step
        self._learner.backend.xp.get_default_memory_pool().free_all_blocks()
        for has_optimizer in [True] * is_replayable + [False]:
            try:
                return self._capture(
                    _Captured(CudaGraph(), empty(inputs), empty(targets), has_optimizer), step
                )
            except Exception as error:  # CUDA and CuPy refuse in many kinds.
                if isinstance(error, UserError):
                    raise
                reason = (
                    _NO_ROOM if is_out_of_memory(error) else f"{_NOT_CAPTURED} ({brief(error)})"
                )
        self._give_up(reason)
        return None

    def _capture(self, captured: _Captured, step: int) -> _Captured:
        learner, batch = self._learner, (captured.inputs, captured.targets, step)
        fixed = scratch_row(len(learner.terms), learner.backend.xp)
        captured.graph.hold(fixed)
        with captured.graph.capturing():
            kept = captured.graph.of_step(self._address_of_loss, np.uint64)
            learner.queue_gradient(*batch, fixed, kept)
            if captured.has_optimizer:
                learner.queue_optimizer(*batch, fixed)
        return captured

    def _address_of_loss(self, step: int) -> int:
        page, row = self._loss
        return int(page.data.ptr + row * page.strides[0])

    def _replay(self, captured: _Captured, inputs: Array, targets: Array, step: int) -> PendingLoss:
        self._loss = next(self._learner.unused_rows)
        batch = (packed(inputs), captured.inputs), (packed(targets), captured.targets)
        captured.graph.replay(step, batch)
        if not captured.has_optimizer:
            self._learner.queue_optimizer(inputs, targets, step, self._loss)
        return self._loss

    def _check(self, shapes: Any, inputs: Array, targets: Array, step: int) -> PendingLoss:
        """Make one update by replay and, from the same state, eagerly. The eager one counts."""
        learner, before = self._learner, self._learner.save_step()
        replayed = self._outcome(self._replay(self._graphs[shapes], inputs, targets, step), before)
        learner.restore_step(before)
        loss = None
        try:
            loss = learner.queue_update(inputs, targets, step)
        except (MemoryError, RuntimeError) as error:
            if not is_out_of_memory(error):
                raise
        if loss is None:
            self._give_up(_NO_ROOM)
            learner.restore_step(before)
            return learner.queue_update(inputs, targets, step)
        eager = self._outcome(loss, before)
        if not self_check.agree(replayed, eager, before["params"]):
            self._give_up(
                "its first replay differs from the eager step. Perhaps the model or the loss "
                "changes from step to step in Python"
            )
        return loss

    def _outcome(self, loss: PendingLoss, before: dict[str, Any]) -> dict[str, Array]:
        found = self._learner.save_step()
        return {
            "change": found.pop("params") - before["params"],
            "gradient": to_host(self._learner.gradient.grads.flat),
            "loss": to_host(loss.page[loss.row]),
            **found,
        }

    def _give_up(self, reason: str) -> None:
        self._is_off, self._graphs = True, {}
        self._learner.gradient.forget_statistics()
        gc.collect()  # The graphs' memory is needed now.
        message = f"backend.graph: the step is not replayed, since {reason}. It runs eagerly."
        warnings.warn(message, KernelWarning, stacklevel=2)
