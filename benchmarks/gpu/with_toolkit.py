"""The toolkit's training step for a workload, built without config."""

from contextlib import AbstractContextManager

from benchmarks.gpu.workloads import Workload, examples
from benchmarks.workloads import MAX_NORM, RATE, WEIGHT_DECAY
from toolkit import losses, optim
from toolkit.backend import Backend
from toolkit.data.batches import Batches
from toolkit.data.tasks import Classification
from toolkit.losses.forms import FORMS
from toolkit.losses.objective import TargetLoss
from toolkit.nn.module import Weights
from toolkit.optim.in_place import Optimizer
from toolkit.scoring.heads import Head
from toolkit.scoring.scorer import Scorer
from toolkit.train.learner import Learner, Unread
from toolkit.train.step import GradientStep
from toolkit.train.update_rules import UpdateRule

_PRECISIONS = {"float32": {}, "tf32": {"tf32": True}, "bfloat16": {"matmul": "bfloat16"}}
_LOSS_SETTINGS = {
    "cross_entropy": {"weight": None, "ignore_index": -100},
    "ctc": {"zero_infinity": False, "reduction": "mean"},
    "mse": {"reduction": "mean"},
}


def backend_for(precision: str = "float32", graph: bool = False) -> Backend:
    return Backend(name="cupy", **_PRECISIONS[precision], graph=graph)


def learner_for(workload: Workload, backend: Backend) -> Learner:
    """The workload's model and loss, under AdamW with clipping."""

    def is_matrix(params: dict) -> dict:
        return {name: x.ndim > 1 for name, x in params.items()}

    adamw = optim.adamw(RATE, weight_decay=WEIGHT_DECAY, mask=is_matrix)
    transform = optim.chain(optim.clip_by_global_norm(MAX_NORM), adamw)
    model, name, loss = workload.model(), workload.loss, getattr(losses, workload.loss)
    by_example = not workload.tokens and name != "ctc"
    term = TargetLoss(
        name, 1.0, False, loss, _LOSS_SETTINGS[name], FORMS[loss], by_example=by_example
    )
    weights = Weights(model, 0, backend.dtype, backend.xp)
    grads = weights.params.zeros_like()
    rule = UpdateRule(Optimizer(transform, weights.params, grads, backend))
    unused = Scorer(Head(Classification(())))
    return Learner(weights, unused, GradientStep(model, [term], grads, 0), rule, backend, 64)


class Training:
    """The toolkit as a contender. Call `step` and `read` inside `with training.active()`."""

    def __init__(self, workload: Workload, backend: Backend) -> None:
        self.backend, self.learner = backend, learner_for(workload, backend)
        self.batches = Batches(examples(workload), workload.shape[0], 0, False, backend)
        self._steps = 0
        self._unread: list[Unread] = []

    def active(self) -> AbstractContextManager[None]:
        return self.backend.active()

    def step(self) -> None:
        """Gather the next batch and learn from it, without waiting for the device."""
        self._unread.append(self.learner.update(*self.batches.at(self._steps), self._steps))
        self._steps += 1

    def read(self) -> float:
        """Read the losses since the last call, as the training loop does, and give the latest."""
        unread, self._unread = self._unread, []
        if (latest := self.learner.read(unread, self._steps - len(unread))[-1]) is None:
            raise FloatingPointError(f"training diverged before step {self._steps}")
        return float(latest.value)
