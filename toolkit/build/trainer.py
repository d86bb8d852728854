"""`build`: from a validated spec to a trainer. This is where a run's arrays are allocated, once."""

from dataclasses import asdict

from toolkit.backend import Backend, FlatBuffer
from toolkit.backend.ranks import world
from toolkit.build.dry_run import dry_run
from toolkit.build.inputs import InputCache, RunInputs
from toolkit.build.overview import overview
from toolkit.build.parts import RunParts, make_parts
from toolkit.build.spec import RunSpec
from toolkit.errors import under
from toolkit.nn.module import Weights, members
from toolkit.nn.tabular import ColumnEmbedding
from toolkit.optim.in_place import Optimizer
from toolkit.train.diagnostics.layer_metrics import LayerMetrics
from toolkit.train.evaluation import evaluation_size
from toolkit.train.learner import Learner
from toolkit.train.loop import Scored, Trainer
from toolkit.train.step import GradientStep


def build(spec: RunSpec, inputs: RunInputs | None = None) -> Trainer:
    """The trainer of a run, at step 0. Its `inputs` are loaded unless they are given."""
    inputs = inputs or InputCache().load(spec)
    with under("backend"):
        backend = Backend(**asdict(spec.backend))
    # On one thread, so that an initialiser's bits do not depend on the machine.
    with spec.code.scope(spec.to_config()), Backend(fused=False).active():
        parts = make_parts(spec, inputs, backend)
        with under("model"):
            weights = Weights(parts.model, spec.seed, backend.dtype, backend.xp)
        for _, embedding in members(parts.model, ColumnEmbedding):
            embedding.fit(parts.data.train.inputs)
        if inputs.initial:
            inputs.initial.fill(weights, parts.untrained, parts.data.task)
        if backend.gpu is not None:
            dry_run(parts, backend)  # Only the device shows a NumPy array where it does not belong.
        learner = _learner(parts, weights, backend)
    loop = parts.data, parts.batches, parts.intervals, parts.monitor, parts.metric_schedules
    scored = Scored(spec.trainer.score_test, spec.trainer.score_train, spec.trainer.score_start)
    layers = LayerMetrics(learner, parts.batches) if spec.trainer.log_layers else None
    return Trainer(learner, *loop, scored, overview(parts, backend), parts.callbacks, layers)


def _learner(parts: RunParts, weights: Weights, backend: Backend) -> Learner:
    spec, chain, micro_batches = parts.spec, parts.chain, parts.spec.trainer.micro_batches
    trained = {k: x.shape for k, x in weights.params.views.items() if k not in chain.frozen}
    grads = FlatBuffer(trained, backend.dtype, backend.xp)
    with under("optimizer"):
        rule = chain.update_rule(
            Optimizer(chain.transform, weights.params, grads, backend, spec.seed)
        )
    gradient = GradientStep(parts.model, parts.terms, grads, spec.seed, micro_batches, world())
    size = evaluation_size(spec.examples_at_once(len(parts.data.train)))
    skips = "apply_if_finite" in chain.in_use
    return Learner(weights, parts.scorer, gradient, rule, backend, size, skips)
