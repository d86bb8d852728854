"""The one interface through which runs and sweeps tell what they are doing."""

import warnings
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any

from toolkit.storage.checkpoint import Checkpoint
from toolkit.storage.records import Result

if TYPE_CHECKING:
    from toolkit.storage.sweep_records import SweepRecord, Trial


class Observer:
    """The receiver of a run's or a sweep's events. This base class ignores everything but warnings.

    The terminal, the writer of a run's folder and a replay's comparison are its subclasses.
    """

    def started(self, overview: Sequence[tuple[str, str]], steps: int, monitor: str) -> None:
        """A run is about to train. `overview` says what it is made of, in labelled lines."""

    def stepped(self, step: int, loss: float) -> None:
        """An update is done. This may be called later, for many steps at once."""

    def logged(self, step: int, metrics: Mapping[str, float]) -> None:
        """There are metrics for the journal."""

    def progressed(self, step: int, loss: float) -> None:
        """Training goes on. This is called a few times a second."""

    def checkpointed(self, name: str, checkpoint: Checkpoint) -> None:
        """The `last` or the `best` checkpoint is to be saved. Its arrays may change afterwards."""

    def evaluated(self, details: dict[str, Any], samples: str) -> None:
        """The best checkpoint has been scored: here are the data for plots, and sampled text."""

    def should_stop(self) -> bool:
        """Whether training is to save its checkpoint and stop. This is asked between steps."""
        return False

    def sweep_started(self, record: "SweepRecord") -> None:
        """A sweep is about to run its trials."""

    def trial_progressed(self, trial: "Trial", share: float) -> None:
        """This share of a trial is done."""

    def trial_ended(self, trial: "Trial", result: Result, earlier: bool) -> None:
        """A trial has its result. `earlier` says that it had ended before this command."""

    def task_started(self, name: str, number: int, count: int) -> None:
        """A benchmark turns to one of its tasks, which are numbered from 1."""

    def task_ended(self, statement: str) -> None:
        """The comparison of that task has come to this conclusion."""

    def looked(self, message: str) -> None:
        """A comparison is undecided so far, and adds runs."""

    def noted(self, message: str) -> None:
        """There is a notice for the user about how a run is resumed."""

    def warned(self, message: str) -> None:
        """There is a warning for the user."""
        warnings.warn(message, stacklevel=2)

    def aborted(self) -> None:
        """A second Ctrl-C has come. This must not return."""
        raise KeyboardInterrupt
