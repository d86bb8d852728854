"""The spec and the inputs of a stored run, for resuming, replaying or scoring it."""

import json
import shlex
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from toolkit.backend import Array
from toolkit.build.initial_weights import InitialWeights
from toolkit.build.inputs import RunInputs, limited, load_data
from toolkit.build.sections.model import build_model
from toolkit.build.spec import RunSpec
from toolkit.build.validate import validate
from toolkit.config.compose import GROUPS, Composer
from toolkit.config.merge import overridden
from toolkit.config.overrides import Override
from toolkit.data import Dataset
from toolkit.data.numeric.tokens import TokenPreparation
from toolkit.data.sequence_tasks import NextToken
from toolkit.errors import UserError, listing
from toolkit.nn import Module
from toolkit.settings import Config, differences
from toolkit.storage import RunFolder, RunRecord
from toolkit.storage.checkpoint import Checkpoint
from toolkit.storage.given_data import relocated
from toolkit.storage.stored_run import StoredRun
from toolkit.system.files import shown
from toolkit.tracking.lookup import store_of
from toolkit.tracking.placement import placement_of

# These say where and with what a run is carried out, and not what it is.
_CHANGEABLE = (
    *("tracking.enabled", "tracking.uri", "tracking.wait", "trainer.checkpoint_every"),
    *("backend.name", "backend.threads", "backend.fused", "backend.device", "backend.tf32"),
    *("backend.graph", "trainer.profile"),
    *("data.path", "data.val_path", "data.test_path", "data.cache"),
)


def reopen(run: StoredRun, overrides: Sequence[Override]) -> tuple[RunSpec, RunInputs]:
    """The validated spec of a stored run, and its inputs, which are read again.

    The overrides may only change where and with what it is carried out.
    """
    path = shown(run.folder.path)
    if run.record.kind != "train":
        raise UserError(f"{path} is from toolkit {run.record.kind}. Run that again.")
    config = changed_config(run, overrides)
    if edits := [each for each in differences(run.config, config) if each.key not in _CHANGEABLE]:
        raise UserError(
            f"the settings differ from the run's: {listing(edits, 8)}. Leave those out. To go on "
            f"from its weights, add them to: {init_from_command(run)}"
        )
    spec, initial = with_store(stored_spec(run, config), run, {x.key for x in overrides}), None
    if spec.trainer.init_from is not None:
        initial = InitialWeights.of(run, Checkpoint.read(run.folder.checkpoint("initial")))
    inputs = RunInputs(load_data(spec, terms := terms_of(run)), initial, Composer().presets, terms)
    return validate(spec, inputs)[0], inputs


def terms_of(run: StoredRun) -> InitialWeights:
    """The task and the preparation that a run has stored, with which its data is read again."""
    return InitialWeights.of(run, Checkpoint({}, {"step": 0}))


def init_from_command(run: StoredRun) -> str:
    """The command that trains anew from a run's weights, with the overrides that made the run."""
    first: RunRecord | None = run.record
    seen = set()
    while first and first.continues and first.id not in seen:  # Its overrides are only a length.
        seen.add(first.id)
        first = RunFolder(Path(first.continues.folder)).read_if_any(RunRecord)
    lines = first.overrides if first else []
    own = [x for x in lines if not x.lstrip("+").startswith(("hydra", "trainer.init_from"))]
    return shlex.join(["toolkit", f"trainer.init_from={shown(run.folder.path)}", *own])


def stored_spec(run: StoredRun, config: Config) -> RunSpec:
    """The spec of a config that comes from this run, and has the run's trust and directory."""
    origin: Config = {"directory": run.record.directory, "data_rules": run.record.data_rules}
    config = config | {"data": relocated(config["data"], run.folder.path)}
    return RunSpec.from_config(config, code=run.code, **origin)


def stored_model(run: StoredRun) -> tuple[Module, Array]:
    """The model of a run, without its weights, and a batch of zeros that it can take."""
    has_tokens = isinstance(run.task, NextToken) or isinstance(run.preparation, TokenPreparation)
    kind = np.int64 if has_tokens else run.config["backend"]["dtype"]
    example = np.zeros((2, *run.data.input_shape), kind)
    with run.code.scope(run.config["model"]):
        sizes = example, run.head.width, run.preparation
        return build_model(run.config["model"], run.task, *sizes)[0], example


def changed_config(run: StoredRun, overrides: Sequence[Override]) -> Config:
    """The run's config with overrides. No file is composed, so a choice only changes its name."""
    values = [each for each in overrides if each.key not in GROUPS and not each.is_under("hydra")]
    config = overridden(run.config, values)
    for each in overrides:
        if each.key == "backend":
            config["backend"]["name"] = each.value
        elif each.key in GROUPS:
            config["choices"][each.key] = each.value
    return config


def data_fields(data: Dataset) -> dict[str, Any]:
    """The fields of a `DataRecord` that the data decides."""
    return {
        "task": data.task.to_json(),
        "examples": {"train": len(data.train), "val": len(data.val), "test": len(data.test)},
        "class_counts": data.class_counts,
        "input_shape": data.train.inputs.shape[1:],
        "input_columns": data.preparation.input_columns if data.preparation else (),
        "preparation": data.preparation and data.preparation.to_json(),
    }


def data_changes(run: StoredRun, spec: RunSpec, data: Dataset) -> str:
    """How the data differs from the run's. It is empty if it does not."""
    if limited(data, spec.trainer).digest == run.record.data_digest:
        return ""
    if spec.trainer.init_from is None:
        with suppress(UserError):  # What would be fitted now shows which columns have changed.
            data = load_data(spec, None)
    data = limited(data, spec.trainer)
    then, now = (_by_column(x) for x in (vars(run.data), json.loads(json.dumps(data_fields(data)))))
    found = differences({key: then[key] for key in now}, now)
    return listing(found, 4) or "its sizes and its scaling are the same, but some values are not"


def with_store(spec: RunSpec, run: StoredRun, given: set[str]) -> RunSpec:
    """The spec with the MLflow store that it now uploads to. Naming a store turns tracking on."""
    tracking = spec.tracking
    uri = tracking.uri if "tracking.uri" in given else None
    enabled = tracking.enabled or (bool(uri) and "tracking.enabled" not in given)
    store = store_of(run.folder, uri) if enabled else None
    stated = str(store) if store and tracking.uri else None
    spec = replace(spec, tracking=replace(tracking, enabled=enabled, uri=stated), store=store)
    placement = None if "tracking.experiment" in given else placement_of(run.folder, store)
    return replace(spec, placement=placement)


def _by_column(record: Config) -> Config:
    """A data record with a table's columns under their names, so that a difference names one."""
    rest = {key: value for key, value in record.items() if key != "preparation"}
    preparation = dict(record["preparation"] or {})
    columns = {each["name"]: each for each in preparation.pop("columns", ())}
    return rest | {"columns": columns, "preparation": preparation}
