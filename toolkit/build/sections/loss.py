"""The loss from config: one loss or a weighted sum, each term in the form that the task needs."""

import inspect
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from typing import Any, Literal

import numpy as np

from toolkit import losses
from toolkit.backend import IGNORED, Array, Backend
from toolkit.build.sections.patterns import Selector
from toolkit.config.components import (
    Component,
    check_settings,
    require_known,
    require_mapping,
    target_of,
)
from toolkit.config.presets import Presets, expand
from toolkit.data.array_tasks import ArrayRegression
from toolkit.data.augmentation import Augmentation
from toolkit.data.tasks import Classification, Regression, Task
from toolkit.errors import UserError, listing, under
from toolkit.losses.forms import FORMS, Form
from toolkit.losses.links import DECLARATION, Outputs, Unscaler, link_offsets
from toolkit.losses.objective import OutputPenalty, TargetLoss, Term, WeightPenalty
from toolkit.losses.reduction import Reduction
from toolkit.settings import Config, Finite, NonNegative, conform

_SUM = "toolkit.losses.weighted_sum"
_MATRICES = "kind:matrix"
# As a share of the mean. Standardising may have rounded a smaller target to 0.
_LEAST_AMOUNT = 1e-7
_ClassWeights = Literal["balanced"] | list[NonNegative] | dict[str, NonNegative] | None


def _penalty_settings(
    of: Literal["weights", "outputs"] = "weights",
    match: str | list[str] = _MATRICES,
    reduction: Reduction = "sum",
) -> None:
    """The settings of `l1` in config. Its strength is the term's coefficient."""


def outputs_of(values: Any, presets: Presets) -> Outputs:
    """The outputs that a regression loss needs from the model: their number and their link.

    An invalid loss config gives the default, and `LossBuilder` reports the mistake later.
    """
    with suppress(UserError):
        is_sum = require_mapping(values).get("_target_") == _SUM
        for _, term in _terms_of(values, presets) if is_sum else [("", values)]:
            if (target := target_of(term)) is not losses.l1:
                own = {key: x for key, x in term.items() if key != "coefficient"}
                form = FORMS.get(target)
                return _outputs(target, Component.read(own, form.given).settings if form else {})
    return Outputs()


def _outputs(target: Any, settings: Config) -> Outputs:
    if target in FORMS:
        return FORMS[target].outputs(settings)
    return getattr(target, DECLARATION, Outputs())


def _terms_of(values: Config, presets: Presets) -> list[tuple[str, Config]]:
    """The name and the full settings of each term of a weighted sum."""
    if not isinstance(terms := values.get("terms") or {}, dict):
        raise UserError(f"expected coefficients by name, as in loss.terms.nll=1.2, got {terms!r}.")
    found = []
    for name, spec in terms.items():
        if spec is None:
            continue
        spec = {"coefficient": spec} if isinstance(spec, int | float) else spec
        if isinstance(spec, dict) and "_target_" not in spec:
            spec = {"name": str(name), **spec}
        with under(str(name)):
            found.append((str(name), expand(spec, "loss", presets)))
    return found


@dataclass
class LossBuilder:
    """The builder of a run's loss. `counts` has the number of training labels of each class."""

    task: Task
    counts: Sequence[int]
    selector: Selector
    presets: Presets
    backend: Backend
    outputs: Outputs
    """The outputs that the model was built for."""

    def build(self, values: Any, name: str) -> tuple[list[Term], Config]:
        """The terms, and the settings that they were made with."""
        values = require_mapping(values)
        is_sum = values.get("_target_") == _SUM
        built = self._sum(values) if is_sum else [self._term(name, values)]
        named = {term.name: own for term, own in built}
        config = {"_target_": _SUM, "terms": named} if is_sum else built[0][1]
        terms = [term for term, _ in built]
        if not any(isinstance(term, TargetLoss) for term in terms):
            # A penalty alone has nothing to do with the targets, so it joins the task's loss.
            usual = self.task.loss
            terms.insert(0, self._term(usual, self.presets("loss", usual))[0])
        by_example = isinstance(self.task, Classification | Regression)
        return [replace(term, by_example=by_example) for term in terms], config

    def _sum(self, values: Config) -> list[tuple[Term, Config]]:
        require_known(values, ["_target_", "terms"])
        built = []
        with under("terms"):
            for name, term in _terms_of(values, self.presets):
                with under(name):
                    built.append(self._term(name, term))
        return built

    def _term(self, name: str, values: Config) -> tuple[Term, Config]:
        values = dict(values)
        coefficient = conform(values.pop("coefficient", 1), Finite, "coefficient")
        if values.get("reduction") == "none":
            raise UserError("the loss must be a scalar to train on. Use mean or sum.", "reduction")
        if (target := target_of(values)) is losses.weighted_sum:
            raise UserError(
                "a weighted sum cannot be a term of another. List its terms here.", "_target_"
            )
        if target is losses.l1:
            term, config = self._penalty(name, coefficient, values)
            return term, config | {"coefficient": coefficient}
        term, config = self._target_loss(name, coefficient, values)
        return term, config | ({"coefficient": coefficient} if coefficient != 1 else {})

    def _penalty(self, name: str, coefficient: float, values: Config) -> tuple[Term, Config]:
        path = values.pop("_target_")
        settings = check_settings(_penalty_settings, values)
        summed = settings["reduction"] == "sum"
        if settings["of"] == "outputs":
            if settings.pop("match") != _MATRICES:
                raise UserError(
                    "chooses weights, so it has no use with of=outputs. Remove it.", "match"
                )
            return OutputPenalty(name, coefficient, summed), {"_target_": path, **settings}
        with under("match"):
            chosen = [self.selector.parameters[x] for x in self.selector.select(settings["match"])]
        divisor = 1 if summed else sum(each.size for each in chosen)
        penalty = WeightPenalty(name, coefficient, False, chosen, divisor)
        return penalty, {"_target_": path, **settings}

    def _target_loss(self, name: str, coefficient: float, values: Config) -> tuple[Term, Config]:
        target, task = target_of(values), self.task.losses_of or self.task.name
        is_class = inspect.isclass(target)
        own = () if is_class else tuple(inspect.signature(target).parameters)[:2]
        if not is_class and len(own) < 2:
            raise UserError("a loss must take (outputs, targets), then its settings.", "_target_")
        form = FORMS.get(target) or Form((task,), given=own)
        if task not in form.tasks:
            suitable = [each.__name__ for each, other in FORMS.items() if task in other.tasks]
            raise UserError(
                f"{target.__name__} does not suit this data, whose task is {task}. "
                f"These do: {listing(suitable)}."
            )
        component = Component.read(values, form.given)
        settings = {} if is_class else dict(component.settings)
        if target in FORMS:
            for key in settings.keys() & {"weight", "pos_weight"}:
                with under(key):
                    settings[key] = self._class_weights(settings[key], key == "pos_weight")
            if task == "sequence":
                if settings["ignore_index"] not in (None, IGNORED):
                    raise UserError(
                        "the data itself marks the positions to ignore. Leave it null.",
                        "ignore_index",
                    )
                settings["ignore_index"] = IGNORED
        summed = component.settings.get("reduction") == "sum"
        function = component() if is_class else target
        unscale = self._unscaler(target, settings)
        settings |= {"log_input": True} if unscale and target in FORMS else {}
        term = TargetLoss(
            name,
            coefficient,
            summed,
            function,
            settings,
            form,
            unscale,
            isinstance(self.task, ArrayRegression),
        )
        return term, component.config

    def _unscaler(self, target: Any, settings: Config) -> Unscaler | None:
        """Check a term's outputs, and if it has a link, make what undoes the targets' scaling."""
        task, outputs = self.task, _outputs(target, settings)
        if outputs != self.outputs:
            raise UserError("reads the model's outputs in another way than the first term does.")
        if outputs != Outputs() and not isinstance(task, Regression):
            raise UserError(f"declares outputs for numbers, and this task is {task.name}.")
        if outputs.link == "identity" or not isinstance(task, Regression):
            return None
        if task.transform:
            raise UserError("has a link of its own. Leave data.target_transform null.")
        offsets, unit = link_offsets(outputs.link, task.mean), np.ones(task.outputs)
        if target in FORMS:  # These ignore the unit, and in that of the mean any rate suits them.
            offsets, unit = 0 * offsets, np.exp(offsets)
        offsets = np.pad(offsets, (0, (outputs.count - 1) * task.outputs))
        arrays = (np.array(each) for each in (task.mean, task.scale, unit, offsets))
        floor = _LEAST_AMOUNT if settings.get("power", 1) >= 2 and target in FORMS else 0.0
        mean, scale, unit, offsets = map(self.backend.to_device, arrays)
        return Unscaler(mean, scale, unit, offsets, floor)

    def _class_weights(self, given: Any, for_positives: bool) -> Array | None:
        """A weight for each class, from `balanced`, a list in their order, or a mapping by name."""
        given = conform(given, _ClassWeights, "")
        if given is None:
            return None
        weights = weights_by_class(given, getattr(self.task, "classes", ()), self.counts)
        if given == "balanced" and for_positives:
            counts = np.array(self.counts)
            weights = np.where(counts > 0, (counts.sum() - counts) / np.maximum(counts, 1), 1)
        if not weights.any() and not for_positives:
            raise UserError("every weight is 0, so nothing would be learnt. Raise at least one.")
        return self.backend.to_device(weights.astype(float))


def is_custom_loss(terms: Sequence[Term]) -> bool:
    """Whether every term that compares the outputs with the targets is the user's own code."""
    return not any(isinstance(x, TargetLoss) and x.form in FORMS.values() for x in terms)


def on_raw_outputs(terms: Sequence[Term]) -> list[Term]:
    """The terms for a `RawOutputs` model, whose outputs have no axis of ensemble members."""
    return [replace(term, by_example=False) for term in terms]


def require_in_range(terms: Sequence[Term], link: str, task: Task, targets: Array) -> None:
    """Refuse targets that the link of a loss can never predict."""
    for term in terms if len(targets) else ():
        if isinstance(term, TargetLoss) and term.unscale and isinstance(task, Regression):
            low, high = np.min(values := task.actual(np.asarray(targets))), np.max(values)
            rule = "above 0" if term.unscale.floor else "of at least 0"
            if low < 0 or (low == 0 and term.unscale.floor) or (link == "logit" and high > 1):
                raise UserError(
                    f"{term.name} needs targets {'from 0 to 1' if link == 'logit' else rule}, and "
                    f"these run from {low:g} to {high:g}. Choose another loss."
                )


def require_mixable(augmentation: Augmentation, terms: Sequence[Term]) -> None:
    hinged = any(isinstance(term, TargetLoss) and term.function is losses.hinge for term in terms)
    if hinged and (names := augmentation.in_use.keys() & {"mixup", "cutmix"}):
        raise UserError("gives mixed targets, and hinge needs ±1. Choose another loss.", min(names))


def weights_by_class(given: Any, classes: Sequence[str], counts: Sequence[float]) -> Array:
    """A weight for each class. `balanced` gives every class the same total."""
    if given == "balanced":
        total = sum(counts) / np.count_nonzero(counts)
        given = [total / count if count else 1 for count in counts]
    elif isinstance(given, dict):
        require_known(given, classes)
        given = [given.get(name, 1.0) for name in classes]
    elif len(given) != len(classes):
        raise UserError(
            f"expected {len(classes)} weights, for {listing(classes, 10)}; got {len(given)}."
        )
    return np.array(given, float)
