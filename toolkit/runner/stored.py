"""A trained model from its run folder."""

from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
import safetensors
import yaml

from toolkit.data.sequence_tasks import NextToken
from toolkit.errors import UserError, listing
from toolkit.nn.module import Module, Weights
from toolkit.runner.models import build_model
from toolkit.runner.sources import BUILT_IN
from toolkit.tracking.folder import RunFolder
from toolkit.train.checkpoint import Checkpoint


def find_run(name: str) -> RunFolder:
    """A run folder, or the one under `outputs/` whose MLflow run id starts with `name`."""
    if (folder := RunFolder(Path(name).expanduser())).config.is_file():
        return folder
    delivered = (RunFolder(file.parent) for file in Path("outputs").rglob("mlflow.json"))
    found = [
        each
        for each in delivered
        if name and each.read("mlflow").get("run_id", "").startswith(name)
    ]
    if len(found) > 1:
        raise UserError(
            f"'{name}' starts the ids of several runs: {listing(each.path for each in found)}. "
            "Give more of it."
        )
    if not found:
        raise UserError(
            f"'{name}' is neither a run folder nor the start of the MLflow id of a run under "
            "outputs/."
        )
    return found[0]


def load_sequence_model(folder: RunFolder, trust_code: bool) -> tuple[Module, NextToken]:
    """With the weights of the best checkpoint. Interpolations in the config are never resolved."""
    config, stored = folder.read_config(), dict(folder.read("data").get("task", {}))
    if (kind := stored.pop("name", "unknown")) != NextToken.name:
        raise UserError(
            f"{folder.path} was trained for {kind}, and only a sequence model can generate."
        )
    if not trust_code and (foreign := set(_targets(config["model"])) - _built_in_models()):
        raise UserError(
            f"this run's model is code that is not built in: {listing(sorted(map(str, foreign)))}. "
            "If you trust the run, add --trust-code."
        )
    task = NextToken(**stored)
    model, _ = build_model(config["model"], task, np.zeros((2, task.context), np.int64))
    checkpoint, weights = _best(folder), Weights(model, 0, config["backend"]["dtype"])
    saved = checkpoint.section("averaged") or checkpoint.section("weights")
    shapes = [{name: x.shape for name, x in each.items()} for each in (saved, weights.params.views)]
    if shapes[0] != shapes[1]:
        name = min(set(shapes[0].items()) ^ set(shapes[1].items()))[0]
        raise UserError(f"the model's code has changed since this run: '{name}' no longer fits.")
    weights.params.assign(saved)
    weights.statistics.assign(checkpoint.section("statistics"))
    return model, task


def _best(folder: RunFolder) -> Checkpoint:
    path = next((each for each in map(folder.checkpoint, ("best", "last")) if each.is_file()), None)
    if path is None:
        raise UserError(f"{folder.path} has no checkpoint. Let its run finish, or train it again.")
    try:
        return Checkpoint.read(path)
    except safetensors.SafetensorError as error:
        raise UserError(f"{path} is damaged: {error}. Restore it, or train again.") from error


def _targets(node: Any) -> Iterator[str]:
    if isinstance(node, dict) and "_target_" in node:
        yield str(node["_target_"])
    if isinstance(node, dict | list):
        for child in node.values() if isinstance(node, dict) else node:
            yield from _targets(child)


def _built_in_models() -> set[str]:
    presets = (BUILT_IN / "conf" / "model").glob("*.yaml")
    return {target for file in presets for target in _targets(yaml.safe_load(file.read_bytes()))}
