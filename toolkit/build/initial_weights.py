"""Initial weights from another run, for `trainer.init_from`."""

from collections.abc import Collection
from dataclasses import dataclass

from toolkit.backend import Array, namespace
from toolkit.build.sections.patterns import Selector
from toolkit.data.preparation import Preparation
from toolkit.data.sequence_tasks import NextToken
from toolkit.data.tasks import Classification, Task
from toolkit.errors import UserError, listing
from toolkit.losses.links import Outputs
from toolkit.nn.module import Weights
from toolkit.settings import Config, differences
from toolkit.storage.checkpoint import Checkpoint
from toolkit.storage.stored_run import StoredRun


@dataclass(frozen=True)
class InitialWeights:
    """Trained weights, and what they were trained for. No code of their run is needed."""

    checkpoint: Checkpoint
    task: Task
    preparation: Preparation | None
    model: Config
    outputs: Outputs
    warnings: tuple[str, ...] = ()

    @classmethod
    def of(cls, run: StoredRun, checkpoint: Checkpoint) -> "InitialWeights":
        return cls(
            checkpoint.for_use(), run.task, run.preparation, run.config["model"], run.outputs
        )

    def match(self, selector: Selector, task: Task, model: Config, outputs: Outputs) -> list[str]:
        """The parameters that take their trained values. It raises unless their shapes fit.

        Left out are the layers that the trained model lacks, and the output layer for a new task.
        """
        trained, own = self.checkpoint.evaluated, selector.parameters
        renewed = self._tied_to_task(selector, task, outputs)
        kept = [name for name in own if name in trained and name not in renewed]
        misfits = [name for name in kept if trained[name].shape != own[name].shape]
        if misfits or not kept:
            fault = "none of its parameters fits this model"
            if misfits:
                shapes = (each[misfits[0]].shape for each in (trained, own))
                fault = "its '{}' has shape {}, and this model's {}".format(misfits[0], *shapes)
            causes = differences(self.model, model, "model.")
            fix = "Use the same model, and data with inputs of the same shape."
            raise UserError(f"{fault}. {listing(causes, 4) + '. ' if causes else ''}{fix}")
        return kept

    def fill(self, weights: Weights, untrained: Collection[str], task: Task) -> None:
        """Copy the trained values in, by name.

        In the `untrained` parameters, the classes or tokens that both tasks have get their rows.
        """
        trained, views = self.checkpoint.evaluated, weights.params.views
        for name in trained.keys() & views.keys():
            if name in untrained:
                _copy_rows(trained[name], _row_names(self.task), views[name], _row_names(task))
            else:
                views[name][...] = weights.xp.asarray(trained[name])
        for name, values in self.checkpoint.section("statistics").items():
            view = weights.statistics.views.get(name)
            if view is not None and view.shape == values.shape:
                view[...] = weights.xp.asarray(values)

    def _tied_to_task(self, selector: Selector, task: Task, outputs: Outputs) -> set[str]:
        """The parameters whose meaning changes with the task. There are none if it is the same."""
        is_same, kinds = (task, outputs) == (self.task, self.outputs), ["kind:output"]
        if isinstance(task, NextToken) and isinstance(self.task, NextToken):
            is_same, kinds = task.vocabulary == self.task.vocabulary, [*kinds, "kind:embedding"]
        if is_same:
            return set()
        tied = selector.matches(kinds)
        biases = (f"{name.removesuffix('weight')}bias" for name in tied)
        return {*tied, *biases}


def _row_names(task: Task) -> tuple[str, ...]:
    return task.classes if isinstance(task, Classification | NextToken) else ()


def _copy_rows(trained: Array, known: tuple[str, ...], view: Array, names: tuple[str, ...]) -> None:
    """Copy the rows of the classes or tokens that both tasks have."""
    rest = view.shape[1:]
    if (trained.shape, view.shape) == ((len(known), *rest), (len(names), *rest)):
        rows = dict(zip(known, namespace(view).asarray(trained), strict=True))
        for place, name in enumerate(names):
            if name in rows:
                view[place] = rows[name]
