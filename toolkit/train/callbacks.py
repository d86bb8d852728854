"""Callbacks: the user's own code, which is called at each validation."""

import json
import numbers
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Any

from toolkit.backend.ranks import ALONE, Ranks
from toolkit.data.dataset import Dataset
from toolkit.errors import UserError
from toolkit.nn import Module
from toolkit.storage import NOT_METRICS


@dataclass
class Validation:
    """The argument of a callback, which describes the validation that has just been done.

    Attributes:
        step: The number of updates so far.
        epoch: The number of epochs so far, which may be fractional.
        metrics: The metrics of this validation, and those that earlier callbacks have returned.
        model: The model with the weights that were validated. Call it on a batch of inputs.
        data: The run's data, with the splits `train`, `val` and `test`.
    """

    step: int
    epoch: float
    metrics: Mapping[str, float]
    model: Module
    data: Dataset
    _stops: bool = field(default=False, init=False, repr=False)

    def stop(self) -> None:
        """Stop training after this validation. The run finishes as with early stopping."""
        self._stops = True


class Callbacks:
    """A run's callbacks by name. `stopped_by` is the one that has ended training, if any has.

    One with the methods `state_dict` and `load_state_dict` has its state in every checkpoint.
    """

    def __init__(self, named: Mapping[str, Callable[[Validation], Any]] | None = None) -> None:
        self.named = dict(named or {})
        self.stopped_by: str | None = None

    def call(
        self,
        make: Callable[[Mapping[str, float]], Validation],
        metrics: Mapping[str, float],
        ranks: Ranks = ALONE,
    ) -> dict[str, float]:
        """Call each in turn, on the first rank alone, and give the metrics that they return."""
        added: dict[str, float] = {}
        for name, callback in self.named.items() if not ranks.rank else ():
            validation = make({**metrics, **added})
            added |= _checked(callback(validation), name, {**metrics, **added})
            self.stopped_by = self.stopped_by or (name if validation._stops else None)
        added, self.stopped_by = ranks.gather((added, self.stopped_by))[0]
        return added

    def state_dict(self) -> dict[str, Any]:
        stateful: dict[str, Any] = {k: x for k, x in self.named.items() if hasattr(x, "state_dict")}
        states = {name: _as_json(each.state_dict(), name) for name, each in stateful.items()}
        return {"stopped_by": self.stopped_by, "states": states}

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        self.stopped_by = state["stopped_by"]
        for name, own in state["states"].items():
            callback: Any = self.named[name]
            callback.load_state_dict(_as_json(own, name))


def _as_json(state: Any, name: str) -> Any:
    """A copy of a callback's state, as a checkpoint will give it back."""
    try:
        return json.loads(json.dumps(state, allow_nan=False))
    except (TypeError, ValueError) as error:
        raise UserError(
            f"its state_dict must hold only finite numbers, text, lists and dicts: {error}.",
            f"trainer.callbacks.{name}",
        ) from error


def _checked(returned: Any, name: str, taken: Mapping[str, float]) -> dict[str, float]:
    key = f"trainer.callbacks.{name}"
    if returned is None:
        return {}
    pairs = returned.items() if isinstance(returned, Mapping) else [(None, returned)]
    for metric, value in pairs:
        is_number = isinstance(value, numbers.Real) or getattr(value, "shape", None) == ()
        if not (isinstance(metric, str) and metric and is_number):
            raise UserError(
                f"must return nothing, or numbers by name, got {returned!r:.60}. To end training, "
                "call validation.stop().",
                key,
            )
        if metric in taken or metric in NOT_METRICS or metric.startswith("test/"):
            raise UserError(
                f"returns '{metric}', which is the run's own. Choose another name.", key
            )
    return {metric: float(value) for metric, value in returned.items()}
