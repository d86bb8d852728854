"""`resolve`: from overrides to a validated `RunSpec`, before anything of the run exists."""

import math
import os
import re
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

from toolkit.backend.settings import GPU_KEYS
from toolkit.build.inputs import InputCache, data_source, limited
from toolkit.build.sections.chain import Chain
from toolkit.build.sections.model import embeds_categories
from toolkit.build.sections.stage_specs import built_in_stages
from toolkit.build.spec import SECTIONS, RunSpec
from toolkit.build.validate import validate
from toolkit.config.by_size import ANY_SIZE, follows_size, sized
from toolkit.config.components import require_known
from toolkit.config.compose import GROUPS, Composer
from toolkit.config.draft import Draft
from toolkit.config.hydra_keys.callbacks import check_callbacks
from toolkit.config.hydra_keys.modes import require_single_run
from toolkit.config.overrides import Override
from toolkit.data.numeric.tokens import TokenPreparation
from toolkit.data.rules import LATEST
from toolkit.data.tables.settings import MAX_LEVELS, Choices
from toolkit.errors import UnknownKeyError, UnusedKeyError, UserError
from toolkit.losses.forms import FORMS
from toolkit.runner.run_names import run_name
from toolkit.settings import Config
from toolkit.storage.given_data import relocated
from toolkit.tracking.placement import destination

_STUDY_SECTIONS = ("sweep", "study")
_TABLE, _ARRAYS = "toolkit.data.table", "toolkit.data.arrays"
_FOR_NUMBERS = [f"toolkit.losses.{x.__name__}" for x in FORMS if FORMS[x].tasks == ("regression",)]
_RECIPE = "experiment=tabular in place of data=table is usually more accurate, and slower"


class Resolution(NamedTuple):
    """A trial's spec, with the overrides that it `used`, and the error for each that it did not."""

    spec: RunSpec
    draft: Draft
    used: list[Override]
    unused: dict[str, UnusedKeyError]


class Resolver:
    """Turns overrides into run specs. It caches composed configs and loaded `inputs`."""

    def __init__(self, composer: Composer | None = None, data_rules: int = LATEST) -> None:
        self.composer, self._data_rules = composer or Composer(), data_rules
        self.inputs = InputCache(self.composer)

    def resolve(self, overrides: Sequence[Override]) -> RunSpec:
        """Compose, validate and check shapes for a single run, which must use every override."""
        for each in overrides:
            if each.is_under(*_STUDY_SECTIONS):
                raise UserError("is for toolkit -m, toolkit tune or toolkit compare.", each.key)
        require_single_run(self.composer.draft(overrides))
        spec, draft, used, unused = self.resolve_trial(overrides)
        self.refuse_unused(list(unused.values()), used)
        return replace(spec, folder=draft.folder("hydra.run.dir"))

    def resolve_trial(self, overrides: Sequence[Override]) -> Resolution:
        """`resolve` for a run among others. It leaves out overrides for other choices."""
        used, unused = list(overrides), dict[str, UnusedKeyError]()
        while True:
            try:
                found = self._resolve(used)
                return found._replace(unused=unused | found.unused)
            except UnusedKeyError as error:
                culprits = [each for each in used if each.is_under(error.key)]
                if not culprits:
                    raise self._explained(error, used) from None
                unused |= {each.key: error for each in culprits}
                used = [each for each in used if each not in culprits]
            except UserError as error:
                # A misspelt key may be the cause, as when data.pth leaves data.path unset.
                raise next((each for each in unused.values() if each.meant), error) from None

    def refuse_unused(self, errors: Sequence[UnusedKeyError], used: Sequence[Override]) -> None:
        """Raise one of these errors, if there are any. One with a likely correction comes first."""
        if errors:
            raise self._explained(max(errors, key=lambda error: bool(error.meant)), used)

    def defaults(self, overrides: Sequence[Override]) -> dict[str, str]:
        """The model and the loss that suit the data, and the scheduler that suits the chain."""
        # The quick checks of the spec come before the data, which may be slow to read.
        spec = _spec_of(self.composer.draft(overrides), self._data_rules, ANY_SIZE)
        task = (data := self.inputs.load(spec).data).task
        is_bag = isinstance(data.preparation, TokenPreparation) and task.model == "mlp"
        optimizer = spec.optimizer if isinstance(spec.optimizer, dict) else {}
        names = chain if isinstance(chain := optimizer.get("chain"), list) else []
        stages = built_in_stages(optimizer.get("custom"))
        sets_rate = any(stage.sets_rate and name in names for name, stage in stages.items())
        scheduler = "constant" if sets_rate else "cosine"
        return {
            "model": "bag_of_tokens" if is_bag else task.model,
            "loss": task.loss,
            "scheduler": scheduler,
        }

    def _resolve(self, overrides: list[Override]) -> Resolution:
        draft = self.composer.draft(overrides, self.defaults(overrides))
        check_callbacks(draft.job.callbacks)
        spec = self._sized(draft)
        spec = replace(spec, data=data_source(spec).config, choices=self._choices(spec))
        spec, chain = validate(spec, self.inputs.load(spec))
        unused = _unused_overrides(overrides, spec, chain)
        used = [each for each in overrides if each.key not in unused]
        spec = replace(spec, name=run_name(spec, used), overrides=tuple(each.text for each in used))
        if (
            spec.choices["data"] == "table"
            and "model" in draft.unchosen
            and spec.choices["model"] == "mlp"
        ):
            spec = replace(spec, hint=_RECIPE)
        return Resolution(spec, draft, used, unused)

    def _sized(self, draft: Draft) -> RunSpec:
        """The draft's spec for the size of its data. Initial weights settle the model's sizes."""
        spec = _spec_of(draft, self._data_rules, ANY_SIZE)
        if not follows_size(draft.config):
            return spec
        inputs = self.inputs.load(spec)
        rows, *shape = limited(inputs.data, spec.trainer).train.inputs.shape
        spec = _spec_of(draft, self._data_rules, {"by_rows": rows, "by_inputs": math.prod(shape)})
        if not inputs.initial or not isinstance(model := draft.config["model"], dict):
            return spec
        settled = {k: x for k, x in inputs.initial.model.items() if follows_size(model.get(k))}
        return replace(spec, model=spec.model | settled)

    def _choices(self, spec: RunSpec) -> dict[str, str]:
        """Each group's option, or its `_target_` where that has replaced the option's own."""
        choices = dict(spec.choices)
        for group in ("data", "model", "loss", "scheduler"):
            section, preset = getattr(spec, group), self.composer.presets(group, choices[group])
            target = section.get("_target_") if isinstance(section, dict) else None
            if target and target != preset.get("_target_", target):
                choices[group] = str(target)
        return choices

    def _explained(self, error: UnusedKeyError, overrides: Sequence[Override]) -> UnusedKeyError:
        """The error, pointing to the options or to the section that do have the setting."""
        if not isinstance(error, UnknownKeyError):
            return error
        composer, key, (group, _, name) = self.composer, error.key, error.key.partition(".")
        if group in ("data", "model", "loss", "scheduler", "backend"):
            owners = [x for x in composer.options(group) if name in composer.presets(group, x)]
            if owners:
                choices = " or ".join(f"{group}={each}" for each in owners)
                return UnusedKeyError(f"no run uses this setting. It belongs to {choices}.", key)
        defaults = {}
        with suppress(UserError):
            defaults = self.defaults(overrides)
        config = composer.draft([each for each in overrides if each.key in GROUPS], defaults).config
        if key in config and name:
            return UnusedKeyError(f"in a file, write `{name}:` indented under `{group}:`.", key)
        last = key.rpartition(".")[2].replace("learning_rate", "lr")
        keys = [f"{k}.{last}" for k, own in config.items() if isinstance(own, dict) and last in own]
        if len(keys) == 1 and keys != [key] and key.count(".") < 2:
            return UnknownKeyError(key, meant=keys[0])
        return error


def _spec_of(draft: Draft, data_rules: int, sizes: Mapping[str, int]) -> RunSpec:
    """The spec of a composed config, after the checks that need no data."""
    config: Config = sized(draft.resolved(without=_STUDY_SECTIONS), sizes)
    require_known(config, dict.fromkeys([*SECTIONS, *GROUPS, *_STUDY_SECTIONS]))
    if misplaced := sorted(config.keys() - {*SECTIONS, *_STUDY_SECTIONS}):
        raise UserError(
            "is a config group. In a file, choose it in the defaults list.", misplaced[0]
        )
    rest = {"choices": draft.choices, "hydra": draft.job.to_config()}
    spec = RunSpec.from_config(dict.fromkeys(SECTIONS) | config | rest)
    if "ranks" in config["backend"]:
        raise UserError(
            "cannot be set. Choose the number of ranks with mpiexec -n.", "backend.ranks"
        )
    for key in GPU_KEYS if spec.backend.name != "cupy" else ():
        if key in config["backend"]:
            raise UnknownKeyError(f"backend.{key}")
    tracking = replace(spec.tracking, name=spec.tracking.name or spec.hydra.name)
    is_named = any(each.key == "tracking.experiment" for each in draft.overrides)
    with spec.code.scope():  # The job's variables may name the store and the experiment.
        where = destination(tracking, is_named)._asdict()
    data = _for_loss(_for_model(spec, draft.overrides), spec.loss)
    if os.path.exists(experiment := draft.choices.get("experiment", "")):
        data = relocated(data, Path(experiment))
    return replace(spec, data=data, data_rules=data_rules, **where)


def _for_loss(data: Config, loss: Config) -> Config:
    """The `data` section, with the task set to regression if the loss is only for that.

    A target with a few small counts would otherwise be taken for classes.
    """
    is_open = isinstance(data, dict) and data.get("_target_") in (_TABLE, _ARRAYS)
    target = loss.get("_target_") if isinstance(loss, dict) else None
    is_for_numbers = target in _FOR_NUMBERS
    return data | {"task": data.get("task") or "regression"} if is_open and is_for_numbers else data


def _for_model(spec: RunSpec, overrides: Sequence[Override]) -> Config:
    """The `data` section, without one-hot encoding if the model embeds categories itself."""
    data = spec.data
    if (
        not isinstance(data, dict)
        or data.get("_target_") != _TABLE
        or data.get("one_hot") is not None
    ):
        return data
    with spec.code.scope():
        if not embeds_categories(spec.model):
            return data
    is_given = any(each.key == "data.max_levels" for each in overrides)
    is_usual = not is_given and data.get("max_levels") == Choices.max_levels
    return data | {"one_hot": False} | ({"max_levels": MAX_LEVELS} if is_usual else {})


def _unused_overrides(
    overrides: Sequence[Override], spec: RunSpec, chain: Chain
) -> dict[str, UnusedKeyError]:
    """The overrides with no effect: for stages in no chain, or a replaced `scheduler.warmup`."""
    keys, unused = chain.keys, {}
    for each in overrides:
        if each.key == "scheduler.warmup" and spec.scheduler.get("warmup_steps"):
            problem = "no run uses this setting, since scheduler.warmup_steps takes its place."
            unused[each.key] = UnusedKeyError(f"{problem} Set that to null.", each.key)
        related = (each.is_under(key) or key.startswith(f"{each.key}.") for key in keys)
        removes_group = each.is_under("optimizer.groups") and each.value is None
        if each.key.startswith("optimizer.") and not removes_group and not any(related):
            group = [group for group in chain.groups if each.is_under(group.key)][-1]
            own = re.sub(r"^(masks|schedules|custom)\.", "", each.key.removeprefix(f"{group.key}."))
            stage = own.partition(".")[0].replace("nesterov", "momentum")
            reason = (
                f"{stage} is your own stage, with its settings under optimizer.custom.{stage}."
                if any(x.name == stage and x.target for x in group.listed)
                else f"{stage} is not in the chain [{','.join(x.name for x in group.listed)}]. "
                f"Add it to {group.key}.chain, or choose another optimizer."
            )
            unused[each.key] = UnusedKeyError(f"no run uses this setting, since {reason}", each.key)
    return unused
