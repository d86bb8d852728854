"""Data-parallel runs. Rank 0 does all that a single process would, and the others only train.

So mistakes are reported once, one folder is written, and no command is carried out several times.
"""

import signal
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, replace
from typing import Any

from toolkit.backend.ranks import world
from toolkit.build.initial_weights import InitialWeights
from toolkit.build.inputs import RunInputs, load_data
from toolkit.build.spec import RunSpec
from toolkit.build.trainer import build
from toolkit.config.compose import Composer
from toolkit.config.trust import CodeAccess
from toolkit.errors import UserError
from toolkit.runner.signals import SIGNALS
from toolkit.storage import Result
from toolkit.storage.checkpoint import Checkpoint
from toolkit.train.loop import Trainer
from toolkit.train.observer import Observer

Work = Callable[[Trainer, Observer], Result]
"""What is done with a trainer: `Trainer.fit`, or the range test."""


@dataclass(frozen=True)
class _Order:
    """The work that rank 0 sends to the others. `resumed` has the last and best checkpoints.

    `terms` has the task and the preparation with which a stored run's data is read.
    """

    work: Work
    spec: RunSpec
    initial: InitialWeights | None
    terms: InitialWeights | None
    data_digest: str
    resumed: tuple[Checkpoint, Checkpoint | None] | None


def lead(
    work: Work, spec: RunSpec, inputs: RunInputs, trainer: Trainer, observer: Observer
) -> Result:
    """Do the work as rank 0, with the other ranks if there are any."""
    with spec.code.scope(spec.to_config()):
        if (ranks := world()).size == 1:
            return work(trainer, observer)
        code = CodeAccess(folders=tuple(sys.path), environment=spec.code.environment)
        theirs = replace(spec, store=None, code=code)
        resumed = (trainer.checkpoint(), trainer.snapshots.best) if trainer.step else None
        ranks.tell(_Order(work, theirs, inputs.initial, inputs.terms, inputs.data.digest, resumed))
        with ranks.together():
            return work(trainer, observer)


def follow() -> Any:
    """Do the work that rank 0 sends, until it sends something else, and return that."""
    ranks = world()
    with _ignoring_signals():
        while isinstance(order := ranks.listen(), _Order):
            # Rank 0 has heard of any failure, and reports it.
            with suppress(Exception), ranks.together(), order.spec.code.scope():
                order.work(_trainer_for(order), Observer())
    return order


def _trainer_for(order: _Order) -> Trainer:
    data = load_data(order.spec, order.terms or order.initial)
    if data.digest != order.data_digest:
        raise UserError("its data differs from rank 0's. Give every machine the same files.")
    trainer = build(order.spec, RunInputs(data, order.initial, Composer().presets))
    if order.resumed:
        trainer.restore(*order.resumed)
    return trainer


@contextmanager
def _ignoring_signals() -> Iterator[None]:
    """Ignore signals. A launcher passes them to all ranks, and rank 0 stops the others."""
    before = {each: signal.signal(each, signal.SIG_IGN) for each in SIGNALS}
    try:
        yield
    finally:
        for each, handler in before.items():
            signal.signal(each, handler or signal.SIG_DFL)
