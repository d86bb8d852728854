"""Update rules: how the weights move on one batch. The loop knows only the base class."""

import math
from collections.abc import Callable, Mapping
from typing import Any, Protocol

from toolkit.backend import Array, FlatBuffer, to_host
from toolkit.optim.in_place import Batch, Optimizer
from toolkit.optim.line_searches import line_search, wolfe_search
from toolkit.optim.state import matched_state
from toolkit.optim.transform import SEPARATOR
from toolkit.train.batch_loss import BatchLoss


class Closure(Protocol):
    """The loss on the current batch, at the weights as they are now.

    With `backward` it also leaves the gradient in the optimizer's `grads`.
    """

    def __call__(self, backward: bool = True) -> BatchLoss: ...


class UpdateRule:
    """The usual rule, one step of the optimizer's chain, and the base class of all others.

    A rule that needs further losses or gradients on the batch overrides `step`. If it keeps
    anything between steps, it also extends `state_dict` and `load_state_dict`.
    """

    reads_loss = False
    """Whether `step` needs the loss as a number. If not, a GPU may run ahead of the loop."""

    def __init__(self, optimizer: Optimizer) -> None:
        self.optimizer = optimizer

    def step(self, loss: float, closure: Closure) -> None:
        """Update the weights. `closure` has been called once, and has given `loss`."""
        self.optimizer.step(Batch(loss, closure))

    def metrics(self) -> dict[str, float]:
        """The metrics of the latest update, such as the rate that was applied."""
        return self.optimizer.metrics()

    def averaged(self) -> dict[str, Array]:
        """The weights to evaluate with. It is empty if those are the trained weights themselves."""
        optimizer, views = self.optimizer, self.optimizer.params.views
        if not optimizer.transform.averages:
            return {}
        offered: dict[str, Array] = optimizer.transform.eval_params(optimizer.state, views)
        return {} if all(offered[name] is view for name, view in views.items()) else offered

    def state_dict(self) -> dict[str, Any]:
        """The rule's part of a checkpoint: NumPy arrays, which may be views, and JSON values."""
        fields = self.optimizer.fields()
        return {f"optimizer{SEPARATOR}{path}": to_host(value) for path, value in fields.items()}

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        """Go on from a `state_dict`. Keys that are not the rule's are ignored."""
        prefix = f"optimizer{SEPARATOR}"
        own = {key.removeprefix(prefix): x for key, x in state.items() if key.startswith(prefix)}
        self.optimizer.state = matched_state(self.optimizer.state, own)


class LineSearch(UpdateRule):
    """The chain gives a direction, and a search on the batch gives the `factor` that scales it."""

    reads_loss = True
    factor = 1.0

    def step(self, loss: float, closure: Closure) -> None:
        if not math.isfinite(loss):
            super().step(loss, closure)  # apply_if_finite counts the batch, and skips it.
            return
        params = self.optimizer.params
        start, direction = params.flat.copy(), params.zeros_like()
        direction.assign(self.optimizer.next_updates(Batch(loss, closure)))

        def loss_at(factor: float, backward: bool = False) -> float:
            if not factor:
                return loss
            params.flat[...] = start + factor * direction.flat
            return closure(backward).value

        self.factor = self._search(loss_at, direction)
        params.flat[...] = start + self.factor * direction.flat

    def _search(self, loss_at: Callable[..., float], direction: FlatBuffer) -> float:
        return line_search(loss_at, self.factor)

    def metrics(self) -> dict[str, float]:
        found = super().metrics()
        return found | {k: self.factor * x for k, x in found.items() if k.split("/")[0] == "lr"}

    def state_dict(self) -> dict[str, Any]:
        return super().state_dict() | {"line_search": self.factor}

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        super().load_state_dict(state)
        self.factor = state["line_search"]


class WolfeSearch(LineSearch):
    """A line search that also takes gradients, and so keeps the curvature that L-BFGS needs."""

    def _search(self, loss_at: Callable[..., float], direction: FlatBuffer) -> float:
        def loss_and_slope(factor: float) -> tuple[float, float]:
            loss, grads = loss_at(factor, backward=True), self.optimizer.grads.views
            return loss, float(sum((x * direction.views[name]).sum() for name, x in grads.items()))

        return wolfe_search(loss_and_slope)
