"""What a run does with its held-out rows once it has trained: baselines, and kept predictions."""

from dataclasses import replace
from typing import TypeAlias

import numpy as np

from toolkit.backend import Array
from toolkit.build.spec import RunSpec
from toolkit.scoring.jackknife import influence_of_means, influences
from toolkit.scoring.scorer import Predictions, Scorer
from toolkit.storage import finite
from toolkit.storage.checkpoint import Checkpoint
from toolkit.storage.held_out import OWN, HeldOut, Predicted
from toolkit.train.evaluation import evaluate
from toolkit.train.loop import Trainer
from toolkit.train.observer import Observer

Baselines: TypeAlias = dict[str, dict[str, Predictions]]
"""The predictions of each baseline, by split."""


def fit_baselines(spec: RunSpec, trainer: Trainer, observer: Observer) -> Baselines:
    """The baselines' predictions. If they cannot be had, that is only a warning."""
    from toolkit.scoring.baselines import predict_baselines  # scikit-learn is slow to import.

    splits = ["val", "test"] if spec.trainer.score_test else ["val"]
    try:
        scorer, threads = trainer.learner.scorer, spec.backend.threads or 1
        return predict_baselines(trainer.data, scorer, splits, threads)
    except (ValueError, MemoryError) as error:
        observer.warned(f"there are no baselines: {error}")
        return {}


def baseline_metrics(baselines: Baselines, scorer: Scorer) -> dict[str, dict[str, float]]:
    """Each baseline's metrics, named as the run's own are."""
    return {
        name: {
            f"{split}/{metric}": value
            for split, found in own.items()
            for metric, value in finite(scorer.score(found)).items()
        }
        for name, own in baselines.items()
    }


def held_out(trainer: Trainer, baselines: Baselines, is_finished: bool) -> HeldOut:
    """The predictions for the test rows, or else the validation rows. A diverged run has none."""
    data, scorer, best = trainer.data, trainer.learner.scorer, trainer.snapshots.best
    name = "test" if trainer.scored.test and len(data.test) else "val"
    blocks = data.sampling_blocks(name)
    models = {model: _predicted(scorer, own[name], blocks) for model, own in baselines.items()}
    if is_finished and best:
        models[OWN] = _of_checkpoint(trainer, best, name, blocks)
    return HeldOut(name, np.asarray(getattr(data, name).targets), blocks, models)


def _of_checkpoint(trainer: Trainer, best: Checkpoint, name: str, blocks: Array) -> Predicted:
    """The predictions of a checkpoint. The loss is evaluated anew on each block of rows."""
    learner, split = trainer.learner, getattr(trainer.data, name)
    scorer = replace(learner.scorer.calibrated(best.calibration), keeps_outputs=True)
    model, way = (learner.model, learner.terms), (learner.eval_batch_size, learner.backend)
    with learner.backend.active(), learner.holding(best.evaluated, best.section("statistics")):
        whole, plain = evaluate(*model, scorer, split, *way), Scorer(scorer.head)
        losses = {
            block: evaluate(*model, plain, split[np.flatnonzero(blocks == block)], *way).metrics[
                "loss"
            ]
            for block in np.unique(blocks).tolist()
        }
    own = _predicted(scorer, whole.predictions, blocks)
    metrics = own.metrics | finite({"loss": whole.metrics["loss"]})
    influence = own.influence | {"loss": influence_of_means(losses, blocks)}
    return replace(own, metrics=metrics, influence=influence)


def _predicted(scorer: Scorer, found: Predictions, blocks: Array) -> Predicted:
    metrics, influence = influences(scorer, found, blocks)
    calibration = found.head.calibration._asdict() if found.head.calibration else None
    outputs = found.values if found.outputs is None else found.outputs
    return Predicted(outputs, calibration, finite(metrics), influence)
