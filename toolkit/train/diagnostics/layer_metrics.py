"""`trainer.log_layers`: each layer's gradient, update and weight norms, and its dead units."""

import math
from collections.abc import Iterable

from toolkit.backend import Array
from toolkit.data.batches import Batches
from toolkit.train.learner import Learner

# A unit is dead if it gets no gradient from about this many examples.
_PROBED_EXAMPLES = 512


class LayerMetrics:
    """The metrics `layers/<layer>/<what>`. A layer is a module that has parameters of its own."""

    def __init__(self, learner: Learner, batches: Batches) -> None:
        self._learner, self._batches = learner, batches
        self._before = learner.weights.params.zeros_like()
        self._layers: dict[str, list[str]] = {}
        self._roles = {name: each.role for name, each in learner.model.named_parameters()}
        for name in self._roles:
            self._layers.setdefault(name.rpartition(".")[0] or name, []).append(name)

    def before_update(self) -> None:
        self._before.flat[...] = self._learner.weights.params.flat

    def after_update(self, step: int) -> dict[str, float]:
        """The metrics of the update that has just been made. This overwrites its gradient."""
        params, grads = self._learner.weights.params.views, self._learner.gradient.grads.views
        metrics = {}
        for layer, names in self._layers.items():
            metrics[f"layers/{layer}/weight_norm"] = _norm(params[x] for x in names)
            if trained := [name for name in names if name in grads]:
                changes = (params[name] - self._before.views[name] for name in trained)
                metrics[f"layers/{layer}/grad_norm"] = _norm(grads[name] for name in trained)
                metrics[f"layers/{layer}/update_norm"] = _norm(changes)
        return metrics | self._dead_units(step)

    def _dead_units(self, step: int) -> dict[str, float]:
        """The share of each layer's outputs whose weights and bias get a gradient of exactly 0."""
        batches, gradient = self._batches, self._learner.gradient
        grads, alive = gradient.grads.views, dict[str, Array]()
        for probe in range(
            step, step + min(-(-_PROBED_EXAMPLES // batches.size), batches.per_epoch)
        ):
            gradient.again(*batches.at(probe), probe)
            for layer, names in self._layers.items():
                own = [
                    grads[x]
                    for x in names
                    if x in grads and self._roles[x] not in ("embedding", "tied")
                ]
                units = next((len(x) for x in own if x.ndim > 1), None)
                for each in (x for x in own if x.shape[:1] == (units,)):
                    alive[layer] = alive.get(layer, False) | (each != 0).reshape(units, -1).any(
                        axis=1
                    )
        return {f"layers/{layer}/dead_units": 1 - float(x.mean()) for layer, x in alive.items()}


def _norm(arrays: Iterable[Array]) -> float:
    return math.sqrt(sum(float((x.astype(float) ** 2).sum()) for x in arrays))
