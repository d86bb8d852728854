"""Scoring a model on a split."""

import itertools
import math
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from toolkit.autodiff import Tape, Tensor, value_of
from toolkit.backend import Array, Backend
from toolkit.backend.cpu.replay import NativeLoop
from toolkit.backend.ranks import ALONE, Ranks
from toolkit.backend.recording import OutdatedError, sealed
from toolkit.data.dataset import Split
from toolkit.losses.native import finite_loss, native_loss
from toolkit.losses.objective import Tally, Term
from toolkit.nn import Module
from toolkit.scoring.scorer import Predictions, Scorer
from toolkit.train.programs.static_models import ProgramStore


class Evaluation(NamedTuple):
    """The metrics on a split, and the predictions that they come from."""

    metrics: dict[str, float]
    predictions: Predictions


def evaluation_size(examples_at_once: int) -> int:
    """The batch size of evaluation. It keeps no tape, so more examples fit in the same memory."""
    return 4 * examples_at_once


def evaluate(
    model: Module,
    terms: Sequence[Term],
    scorer: Scorer,
    split: Split,
    batch_size: int,
    backend: Backend,
    ranks: Ranks = ALONE,
    resident: Split | None = None,
    programs: ProgramStore | None = None,
) -> Evaluation:
    """Score a model on a split. Every example weighs the same, whatever the batch size.

    Each batch goes to one rank. `resident` is the split's copy on the backend, if it has one. With
    `programs`, the pass over a batch is recorded and replayed.
    """
    starts, source, own = range(0, len(split), batch_size), resident or split, []
    for place in ranks.share(len(starts)):
        batch = source[starts[place] : starts[place] + batch_size]
        given = backend.to_device(batch.inputs), backend.to_device(batch.targets)
        if programs and not programs.is_off:
            outputs, native = _replayed(programs, terms, *given)
        else:
            outputs, native = model(given[0]), None
        own.append((*_totals(terms, outputs, given[1], native), scorer.reduce(outputs)))
    tally, predictions = Tally(terms), []
    for totals, counts, predicted in itertools.chain(*ranks.gather(own)):
        tally.add(totals, counts)
        predictions.append(predicted)
    found = scorer.predictions(np.concatenate(predictions), np.asarray(split.targets))
    return Evaluation(tally.means() | scorer.score(found), found)


def _totals(
    terms: Sequence[Term], outputs: Array, targets: Array, native: list[float] | None
) -> tuple[list[float], list[float]]:
    """Give each term's total and count on a batch. `native` is a replay's `native_loss`."""
    if not (native and math.isfinite(native[0])):
        native = (finite_loss(terms, outputs, targets) or [None])[0]
    if native:
        return native[1:2], native[2:]
    parts = (term.total(outputs, targets, len(targets)) for term in terms)
    return [float(value) * factor for value, factor in parts], [x.count(targets) for x in terms]


@dataclass
class _RecordedPass:
    """The recorded pass over batches of one shape, with its arrays."""

    inputs: Array
    targets: Array
    outputs: Array
    replay: NativeLoop
    is_checked: bool = False


class _DiscardingTape(Tape):
    """A tape that keeps nothing. Under it `a + b` is an op, which a recording can repeat."""

    def record(
        self, definition: Any, args: Any, kwargs: Any, value: Array, backward: Any
    ) -> Tensor:
        return Tensor(value)


def _by_ops(model: Module, inputs: Array) -> Array:
    """Run a static model eagerly but through ops, as its recording does, if its code allows it."""
    with suppress(Exception), _DiscardingTape():
        return value_of(model(sealed(inputs)))
    return model(inputs)


def _replayed(
    store: ProgramStore, terms: Sequence[Term], inputs: Array, targets: Array
) -> tuple[Array, list[float] | None]:
    """Give a batch's outputs, and the results of its loss if a job has computed that."""
    key, model = ("validation", inputs.shape, targets.shape), store.model
    if key not in store.programs:
        recording, results = store.start(key), np.full(3, np.nan)
        given = [recording.know(each.copy()) for each in (inputs, targets)]
        with recording.active(), _DiscardingTape():
            if isinstance(outputs := value_of(store.outputs_of(given[0])), np.ndarray):
                native_loss(terms, outputs, given[1], results)
        if not isinstance(outputs, np.ndarray):
            outputs, recording.is_complete = None, False
        if store.may_keep(recording):
            replay = NativeLoop(recording, results)
            store.programs[key] = _RecordedPass(given[0], given[1], outputs, replay)
        return (outputs.copy(), results.tolist()) if outputs is not None else (model(inputs), None)
    if (recorded := store.programs[key]) is None:
        return _by_ops(model, inputs), None
    recorded.inputs[...], recorded.targets[...] = inputs, targets
    try:
        rows, has_stopped = recorded.replay.run(0)
    except OutdatedError:
        store.programs[key] = None
        return _by_ops(model, inputs), None
    if has_stopped or not recorded.is_checked:
        outputs = _by_ops(model, inputs)
        recorded.is_checked = np.array_equal(outputs, recorded.outputs, equal_nan=True)
        if not (has_stopped or recorded.is_checked):
            store.give_up()
        return outputs, None
    return recorded.outputs.copy(), rows[0].tolist()
