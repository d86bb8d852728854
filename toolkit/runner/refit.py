"""Refitting: training a stored run's settings anew on all rows, for use."""

from collections.abc import Sequence
from dataclasses import replace

from toolkit.build.inputs import InputCache, RunInputs, limited, load_data
from toolkit.build.spec import RunSpec
from toolkit.build.stored import changed_config, data_changes, stored_spec, terms_of, with_store
from toolkit.build.validate import validate
from toolkit.config.compose import Composer
from toolkit.config.hydra_keys.rules import changes_nothing
from toolkit.config.overrides import Override
from toolkit.config.schema import TrainerSettings
from toolkit.data.batches import batches_in
from toolkit.errors import UserError
from toolkit.storage.stored_run import StoredRun

_CHANGEABLE = (
    "hydra.run.dir",
    "tracking",
    "backend",
    "seed",
    "data.path",
    "data.val_path",
    "data.test_path",
)
_NO_SPLITS: dict[str, float | None] = {"val_fraction": 0.0, "test_fraction": 0.0}
_NO_SPLITS |= dict.fromkeys(["folds", "fold", "test_folds", "test_fold"])


def refit_spec(run: StoredRun, overrides: Sequence[Override]) -> tuple[RunSpec, RunInputs]:
    """The run that repeats a stored one on all rows.

    With no rows to validate on, it follows the same schedule for as many epochs as the best
    checkpoint took, and takes over that checkpoint's calibration.
    """
    overrides = [each for each in overrides if not changes_nothing(each)]
    for each in overrides:
        if not each.is_under(*_CHANGEABLE):
            raise UserError("a refit keeps the run's settings. Leave it out.", each.key)
    best = run.trained(warn=None)
    spec = stored_spec(run, changed_config(run, overrides))
    spec, before = with_store(spec, run, {each.key for each in overrides}), spec.trainer
    _require_refittable(run, spec)
    data = spec.data | {key: x for key, x in _NO_SPLITS.items() if key in spec.data}
    unstopped = replace(before, patience=None, thresholds=None, target=None, max_time=None)
    unjudged = replace(unstopped, monitor=None, baselines=False, callbacks=None)
    settings = replace(unjudged, all_rows=True, calibrate=best.calibration or False)
    inputs = InputCache().load(spec := replace(spec, data=data, trainer=settings))

    # An epoch has more steps now. The schedule keeps its planned epochs, through `earlier_steps`.
    old = _per_epoch(before, run.data.examples["train"])
    new = _per_epoch(before, len(limited(inputs.data, settings).train))
    planned = (before.earlier_steps or [before.steps or (before.epochs or 0) * old])[0]
    steps, span = (max(1, round(each * new / old)) for each in (best.step, planned))
    settings = replace(
        settings, epochs=None, steps=steps, earlier_steps=[span] if span != steps else None
    )

    folder = Composer().draft([x for x in overrides if x.is_under("hydra")]).folder("hydra.run.dir")
    name, texts = f"refit {run.record.name[:150]}", tuple(each.text for each in overrides)
    spec = validate(
        replace(spec, trainer=settings, name=name, overrides=texts, folder=folder), inputs
    )[0]
    if best.state["schedules"]:  # Only those that a metric drives have a state.
        warning = "with no validation rows, the plateau schedule goes by the training loss."
        return replace(spec, warnings=(*spec.warnings, warning)), inputs
    # With one validation, at the end, the last weights are the best.
    return replace(spec, trainer=replace(spec.trainer, eval_every=steps)), inputs


def _require_refittable(run: StoredRun, spec: RunSpec) -> None:
    """Refuse a run whose length, costs and calibration would not hold for the data as it is now."""
    if run.record.kind != "train" or spec.trainer.all_rows:
        raise UserError(
            "this run has no validation scores, from which a refit takes its number of steps. Name "
            "a run that was trained with a validation split."
        )
    if changed := data_changes(run, spec, load_data(spec, terms_of(run))):
        raise UserError(
            f"the data has changed since this run: {changed}. Put the original back, or train "
            "anew on this data with the run's folder as the experiment, and refit that run."
        )


def _per_epoch(settings: TrainerSettings, rows: int) -> int:
    return max(1, batches_in(rows, settings.batch_size, settings.drop_last))
