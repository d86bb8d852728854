"""The self-check of a backend, for `toolkit doctor`: short runs beside the plain NumPy code."""

from collections.abc import Callable, Iterator
from functools import partial

import numpy as np

from toolkit import nn, optim
from toolkit.backend import Array, Backend, random, to_host
from toolkit.backend.cuda.registry import CUDA_KERNELS, fault_in
from toolkit.data.tasks import Classification
from toolkit.losses import cross_entropy
from toolkit.losses.forms import FORMS
from toolkit.losses.objective import TargetLoss
from toolkit.nn.module import Module, Weights
from toolkit.optim.in_place import Optimizer
from toolkit.optim.transform import Transform
from toolkit.scoring.heads import Head
from toolkit.scoring.scorer import Scorer
from toolkit.train.learner import Learner
from toolkit.train.step import GradientStep
from toolkit.train.update_rules import UpdateRule

_CLASSES, _EXAMPLES, _STEPS = 5, 6, 3
_TOLERANCES = {"float32": 5e-5, "float64": 1e-10}

MODELS: dict[str, tuple[Callable[[], Module], tuple[int, ...]]] = {
    "mlp": (lambda: nn.MLP(7, _CLASSES, [9], dropout=0.2), (7,)),
    "convolutions": (
        lambda: nn.Sequential(
            *(nn.Conv2d(2, 3, 3, padding=1), nn.BatchNorm(3), nn.GELU(), nn.MaxPool2d(2)),
            *(nn.Flatten(), nn.Linear(18, _CLASSES)),
        ),
        (7, 5, 2),
    ),
    "transformer": (lambda: nn.Transformer(_CLASSES, 12, 1, 2, hidden=10), (7,)),
}
"""The models to train, each with the shape of one example."""


def classifier(model: Module, transform: Transform, backend: Backend) -> Learner:
    """A model that learns by cross-entropy, made without any config."""
    weights = Weights(model, 0, backend.dtype, backend.xp)
    grads, settings = weights.params.zeros_like(), {"weight": None, "ignore_index": None}
    terms = [TargetLoss("cross_entropy", 1.0, False, cross_entropy, settings, FORMS[cross_entropy])]
    gradient = GradientStep(model, terms, grads, 0)
    rule = UpdateRule(Optimizer(transform, weights.params, grads, backend))
    return Learner(weights, Scorer(Head(Classification(()))), gradient, rule, backend, 64)


def training_fault(name: str, backend: Backend) -> str:
    """How a few updates of one of `MODELS` differ from the plain code's. Empty if they agree."""
    ours = _trained(name, backend)
    reference = _trained(name, Backend(dtype="float64", fused=False))
    error = np.abs(ours - reference).max()
    return "" if error <= _TOLERANCES[backend.dtype.name] else f"weights are off by {error:.1e}"


def kernel_faults(backend: Backend) -> Iterator[tuple[str, str]]:
    """Each GPU kernel's name, and what is wrong with it or nothing."""
    with backend.active():
        for name, kernel in CUDA_KERNELS.items():
            yield name, fault_in(partial(kernel.agrees, backend.dtype, backend.xp))


def _trained(name: str, backend: Backend) -> Array:
    make, shape = MODELS[name]
    transform = optim.chain(optim.clip_by_global_norm(0.5), optim.sgd(0.1, momentum=0.9))
    learner, size = classifier(make(), transform, backend), (_EXAMPLES, *shape)
    with backend.active():
        for step in range(_STEPS):
            draws = random.uniform(random.key(step, "checkup"), size)
            labels = (draws * _CLASSES).astype(np.int64)
            batch = draws - 0.5, labels.reshape(_EXAMPLES, -1)[:, 0]
            batch = (labels, labels[::-1]) if name == "transformer" else batch
            learner.update(backend.to_device(batch[0]), backend.to_device(batch[1]), step)
    return to_host(learner.weights.params.flat)
