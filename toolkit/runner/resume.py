"""Resuming a stored run: to its end in its own folder, or past its end in a new one."""

import os
import shutil
import time
from collections.abc import Sequence
from contextlib import nullcontext
from dataclasses import replace

from toolkit.backend.settings import BackendSettings
from toolkit.build.inputs import RunInputs
from toolkit.build.parts import total_steps
from toolkit.build.spec import RunSpec
from toolkit.build.stored import data_changes, init_from_command, reopen
from toolkit.config.components import read_section
from toolkit.config.compose import Composer
from toolkit.config.hydra_keys.rules import RUN_DIR, require_only
from toolkit.config.merge import overridden
from toolkit.config.overrides import Override
from toolkit.config.schema import TrainerSettings
from toolkit.config.trust import targets_in
from toolkit.errors import UserError
from toolkit.runner.recorder import write_records
from toolkit.runner.run import Run
from toolkit.settings import differences
from toolkit.storage import RunFolder, claim_folder
from toolkit.storage.checkpoint import Checkpoint
from toolkit.storage.journal import (
    encoded_losses,
    last_line,
    mend_journal,
    mend_losses,
    read_losses,
)
from toolkit.storage.migrations import upgraded_checkpoint
from toolkit.storage.provenance import changes, own_sources, provenance
from toolkit.storage.records import ENDED, Continuation, Result, Resumption, UploadRecord
from toolkit.storage.stored_run import StoredRun
from toolkit.system.files import quoted, shown, write_atomically
from toolkit.tracking.lookup import named_store
from toolkit.tracking.uploader import Uploader
from toolkit.train.observer import Observer

LENGTH_KEYS = ("trainer.epochs", "trainer.steps")
_IDLE_SHARE = 0.01


def resume(
    stored: StoredRun, overrides: Sequence[Override], observer: Observer, uploader: Uploader
) -> tuple[RunSpec, Result]:
    """Finish a run, or with a greater length in `overrides`, extend it as a new run."""
    folder = stored.folder
    folder.require_idle()
    lengths = [each for each in overrides if each.key in LENGTH_KEYS]
    require_only(overrides, RUN_DIR)
    folders = [each for each in overrides if each.key == RUN_DIR]
    spec, inputs = reopen(stored, [x for x in overrides if x not in lengths and not x.is_hydras])
    if changed := data_changes(stored, spec, inputs.data):
        raise UserError(
            f"the data has changed since this run: {changed}. Put the original back, or name "
            "a copy of it with data.path."
        )
    if not any(each.key == "tracking.uri" for each in overrides):
        _mention_store(stored, spec, observer)
    if longer := _longer(stored, spec, inputs, lengths, folders):
        return longer, _extend(stored, Run(longer, inputs, observer, uploader))
    if folders:
        raise UserError(
            "is only for extending a run with a greater trainer.epochs or trainer.steps. Otherwise "
            "a run resumes in its own folder.",
            folders[0].key,
        )
    has_ended = folder.read_result(otherwise="interrupted").status in ENDED
    with nullcontext() if has_ended and not os.access(folder.path, os.W_OK) else folder.held():
        return spec, finish(stored, spec, inputs, observer, uploader)


def finish(
    stored: StoredRun,
    spec: RunSpec,
    inputs: RunInputs,
    observer: Observer,
    uploader: Uploader | None = None,
) -> Result:
    """Train a run to its end in its folder, which must be held. An ended one is only uploaded."""
    folder = stored.folder
    if os.access(folder.path, os.W_OK):
        _mend(folder, observer)
    if (result := folder.read_result(otherwise="interrupted")).status in ENDED:
        more = ". For more steps, give a greater trainer.epochs or trainer.steps"
        observer.noted(f"this run has ended already{more * (result.status != 'diverged')}")
        if uploader and spec.store:
            uploader.watch(folder.path, spec.store, trusted=spec.code.trusted)
        return result
    _refuse_links(folder)
    run = Run(spec, inputs, observer, uploader)
    _restore(stored, run)
    _mention_gap(stored, run)
    now = Resumption(time.time(), run.trainer.step, _warn_of_changes(stored, run))
    folder.write(replace(stored.record, resumed=[*(stored.record.resumed or ()), now]))
    return run.train(folder)


def changes_since(stored: StoredRun, spec: RunSpec) -> dict[str, str]:
    """What has changed since the run started, by its kind: code, versions, threads and so on."""
    found = changes(stored.record, provenance(own_sources(targets_in(spec.to_config()))))
    # A setting that a later release has added had its default.
    then = vars(BackendSettings()) | stored.config["backend"]
    for change in differences(then, vars(spec.backend), "backend."):
        kind = "threads" if change.key == "backend.threads" else "backend"
        found[kind] = "; ".join(filter(None, [found.get(kind), str(change)]))
    return found


def _longer(
    stored: StoredRun,
    spec: RunSpec,
    inputs: RunInputs,
    lengths: list[Override],
    folders: list[Override],
) -> RunSpec | None:
    """The spec of the new run that extends this one, or None if `lengths` ask for no more steps."""
    if not lengths:
        return None
    steps, config = total_steps(spec, inputs.data), overridden(spec.to_config(), lengths)
    config["trainer"]["earlier_steps"] = [*(spec.trainer.earlier_steps or ()), steps]
    longer = replace(spec, trainer=read_section(TrainerSettings, config, "trainer"))
    if (wanted := total_steps(longer, inputs.data)) < steps:
        raise UserError(
            f"that is {wanted:,} steps, and the run has {steps:,}. A run can only be made longer.",
            lengths[0].key,
        )
    if wanted == steps:
        return None
    name = f"{stored.record.name[:150]} → {lengths[0].text}"
    texts = (each.text for each in lengths + folders)
    folder = Composer().draft(folders).folder("hydra.run.dir")
    return replace(longer, name=name, overrides=tuple(texts), folder=folder)


def _extend(stored: StoredRun, run: Run) -> Result:
    """Start the longer `run` from the stored one's checkpoints. The stored one is only read."""
    earlier, trainer = stored.folder, run.trainer
    status = earlier.read_result(otherwise="interrupted").status
    anew = init_from_command(stored)
    if status == "diverged":
        raise UserError(
            "this run diverged, and would do so again. Train anew with a lower optimizer.lr."
        )
    checkpoints = _restore(stored, run)
    if trainer.early_stop:
        raise UserError(
            f"this run stopped early by trainer.{trainer.early_stop}, so more steps would change "
            f"nothing. To go on from its weights, add your changes to: {anew}"
        )
    held = trainer.learner.rule.metrics().get("lr", 0)
    if status == "finished" and held < _IDLE_SHARE * run.spec.optimizer["lr"]:
        run.observer.warned(
            f"the schedule ended at a rate of {held:.2g} and stays there, so little more will be "
            f"learnt. For a new schedule, add your changes to: {anew}"
        )
    run_id = sent.run_id if (sent := earlier.read_if_any(UploadRecord)) else None
    changed = _warn_of_changes(stored, run)
    link = Continuation(stored.record.id, run_id, str(earlier.path), trainer.step, changed)
    losses = read_losses(earlier.losses, run.observer.warned)[: trainer.step]
    folder = RunFolder(claim_folder(run.spec.folder, "hydra.run.dir"))
    with folder.held_as_new():
        for name in list(checkpoints):  # Each is let go, since training needs the memory.
            checkpoints.pop(name).write(folder.checkpoint(name))
        if run.inputs.initial:
            shutil.copyfile(earlier.checkpoint("initial"), folder.checkpoint("initial"))
        write_atomically(folder.losses, encoded_losses(losses))
        write_records(folder, run.spec, trainer, f"resume {quoted(earlier.path)}", continues=link)
        return run.train(folder, new=True)


def _restore(stored: StoredRun, run: Run) -> dict[str, Checkpoint]:
    """Put the trainer where the stored run stopped. Returns the checkpoints that it took."""
    observer = run.observer
    if (last := stored.checkpoint(("last", "previous"), observer.warned)) is None:
        observer.noted("there is no whole checkpoint, so training starts again")
        return {}
    best = stored.checkpoint(("best",), observer.warned)
    if best is None and last.state["monitor"]["best"] not in ({}, last.metrics):
        observer.warned("the best checkpoint is lost, so a later one takes its place.")
    run.trainer.restore(upgraded_checkpoint(last, run.trainer.learner.rule.state_dict()), best)
    observer.noted(f"going on from step {last.step:,}")
    return {"last": last, **({"best": best} if best else {})}


def _refuse_links(folder: RunFolder) -> None:
    """Refuse a journal or a loss log that is a link.

    These two are written in place, and a link may lead to any file of the user's.
    """
    for file in (folder.journal, folder.losses):
        if file.is_symlink():
            raise UserError(f"{shown(file)} is a link. Put a copy of the file in its place.")


def _mend(folder: RunFolder, observer: Observer) -> None:
    """Set aside what is damaged of the journal and the loss log. Training needs neither."""
    for mend, file in ((mend_journal, folder.journal), (mend_losses, folder.losses)):
        if not file.is_symlink() and (warning := mend(file)):
            observer.warned(warning)


def _mention_store(stored: StoredRun, spec: RunSpec, observer: Observer) -> None:
    if spec.store and (named := named_store(stored.folder)) and named != str(spec.store):
        observer.warned(
            f"this run names {named}, which is gone or has not been used from here, so it goes to "
            f"{spec.store}. To choose, add tracking.uri=…"
        )


def _mention_gap(stored: StoredRun, run: Run) -> None:
    """Warn of a journal that ends before the checkpoint. Someone must have cut it."""
    inherited = stored.record.continues.step if stored.record.continues else 0
    reached = max(last_line(stored.folder.journal)[0], inherited)
    step, intervals = run.trainer.step, run.trainer.intervals
    if reached < step - min(step % intervals.log_every, step % intervals.eval_every):
        run.observer.warned(
            f"{shown(stored.folder.journal)} has lost steps {reached + 1:,} to {step:,}, which "
            "stay missing. The weights are not affected."
        )


def _warn_of_changes(stored: StoredRun, run: Run) -> dict[str, str]:
    for kind, change in (found := changes_since(stored, run.spec)).items():
        effect = "equals an unbroken one to rounding only"
        effect = "may not equal an unbroken one" if kind == "code" else effect
        run.observer.warned(f"{kind}: {change}. The run {effect}.")
    return found
