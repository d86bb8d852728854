"""Syncing one folder to MLflow, so that each thing in it arrives exactly once.

What has arrived is asked of the store and never remembered, so a sync may stop anywhere, and any
later one completes it.
"""

import functools
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import ExitStack, suppress
from pathlib import Path
from typing import NamedTuple, TypeVar

from mlflow import MlflowClient
from mlflow.entities import Metric, Param, Run, RunTag

from toolkit.errors import UserError
from toolkit.storage import Folder, Invocation, UploadRecord, checksum, locked
from toolkit.tracking.client import (
    client_for,
    experiment_id,
    find_remote,
    has_experiment,
    run_if_any,
)
from toolkit.tracking.naming import FOLDER_TAG, ID_TAG, PARENT_TAG, as_markdown, ms, own_tags
from toolkit.tracking.placement import placement_of
from toolkit.tracking.store import Store

T = TypeVar("T")

_STATUS = {"finished": "FINISHED", "pruned": "FINISHED", "failed": "FAILED", "diverged": "FAILED"}
_DELIVERED = "toolkit.delivered"
# The second holds a checksum of the description as it was sent, which shows the user's edits.
_NOTE, _NOTE_SENT = "mlflow.note.content", "toolkit.description_checksum"


class RunHeader(NamedTuple):
    """What an MLflow run is created with. `experiment` is the name that the config has.

    `parent` is the run of its sweep. With `joins_parent`, it goes to that one's experiment.
    """

    record: Invocation
    experiment: str
    tags: dict[str, str]
    params: dict[str, str]
    parent: Run | None = None
    joins_parent: bool = True


class FinalState(NamedTuple):
    """The status and time to end an MLflow run with. `mark` changes when there is more to send."""

    status: str
    time: float
    mark: str


class FolderSync(ABC):
    """The sync of one folder to one store. A `new` folder is known to be in no store yet."""

    def __init__(self, folder: Folder, store: Store, new: bool) -> None:
        self._folder, self.store, self._new = folder, store, new
        self._lock: ExitStack | None = None
        self._remote: Run | None = None
        self._latest: dict[str, Metric] = {}
        self._is_first_attempt = new
        self._begun = False
        self.changed = False

    @abstractmethod
    def _header(self) -> RunHeader: ...

    @abstractmethod
    def _final_state(self) -> FinalState | None:
        """How the work has ended, or None while it goes on."""

    def _begin(self, run: Run) -> None:  # noqa: B027
        """Send what was known from the start, and rewind to the start of the journals."""

    def _continue(self, sent: Callable[[int], None]) -> None:  # noqa: B027
        """Send what has been added since the last call."""

    @abstractmethod
    def _conclude(self) -> None:
        """Send the results, once the work has ended."""

    def advance(self, sent: Callable[[int], None]) -> bool:
        """Send what is new, and tell `sent` each step reached. True once all has arrived."""
        lock, self._lock = self._lock or self._locked(), None
        done = True
        try:
            done = self._advance(sent)
        except Exception:
            self._remote = None
            experiment_id.cache_clear()
            has_experiment.cache_clear()
            raise
        finally:
            if done:
                lock.close()
        self._lock = None if done else lock
        return done

    def _locked(self) -> ExitStack:
        """Take the folder's upload lock, which is kept from one `advance` to the next."""
        stack = ExitStack()
        with suppress(OSError):  # A folder that cannot be written can still be sent.
            if not stack.enter_context(locked(self._folder.path / ".delivery.lock", 0)):
                raise UserError("another process is sending it.")
        return stack

    def _advance(self, sent: Callable[[int], None]) -> bool:
        final = self._final_state()
        run = self._remote or self._open()
        if run.info.lifecycle_stage == "deleted":
            return True  # By the user, who does not want it back.
        if final and run.data.tags.get(_DELIVERED) == final.mark:
            return True
        self.changed = True
        if not self._begun:
            if run.info.status != "RUNNING" and not final:
                self.client.update_run(self.run_id, "RUNNING")
                self._tag({"toolkit.status": "running"})
            self._begin(run)
            self._begun = True
        self._continue(sent)
        if final is None:
            return False
        try:
            self._conclude()
        finally:
            status = _STATUS.get(final.status, "KILLED")
            self.client.set_terminated(self.run_id, status, ms(final.time))
        self._tag({"toolkit.status": final.status, _DELIVERED: final.mark})
        return True

    def _open(self) -> Run:
        """Find or create the MLflow run, and send it the tags and params that it lacks."""
        header, known = self._header(), self._folder.read_if_any(UploadRecord)
        record, tags = header.record, self._tags_of(header)
        experiment = functools.partial(self._experiment, header)
        is_new, self._new = self._new, False
        hint = known.run_id if known else None
        run = None if is_new else find_remote(self.store, experiment, record.id, hint)
        if run is None:
            tags["toolkit.status"] = "running"
            first = own_tags(record) | _note_tags(record.description or "")
            first |= {} if header.parent else self._outer_run()
            run = self.client.create_run(
                experiment(), ms(record.started), first | tags, record.name
            )
        self._remote, self._begun = run, False
        self._latest = {each.key: Metric.from_proto(each) for each in run.data.to_proto().metrics}
        self._note_upload(known.view if known and known.run_id == self.run_id else None, known)
        if run.info.lifecycle_stage != "deleted":
            self._tag({key: x for key, x in tags.items() if run.data.tags.get(key) != x})
            params = [Param(k, x) for k, x in header.params.items() if k not in run.data.params]
            for batch in _batches(params, 100):
                self.client.log_batch(self.run_id, params=batch)
        return run

    def _tags_of(self, header: RunHeader) -> dict[str, str]:
        tags = {ID_TAG: header.record.id, FOLDER_TAG: str(self._folder.path), **header.tags}
        return tags | ({PARENT_TAG: header.parent.info.run_id} if header.parent else {})

    def _outer_run(self) -> dict[str, str]:
        """The tag that nests the run under the one that was active, if the store still has that."""
        placement = placement_of(self._folder, self.store)
        outer = placement and run_if_any(self.store, placement.parent_run_id)
        return {PARENT_TAG: outer.info.run_id} if outer else {}

    def _experiment(self, header: RunHeader) -> str:
        """The id of the run's experiment. A wrong id is refused at first, so that it is noticed."""
        if header.parent and header.joins_parent:
            return str(header.parent.info.experiment_id)
        placement = placement_of(self._folder, self.store) if self._is_first_attempt else None
        placed = placement and placement.experiment_id
        if placed and not has_experiment(self.store, placed):
            raise UserError(
                f"it has no experiment with the id '{placed}'. Correct or unset "
                f"MLFLOW_EXPERIMENT_ID. A sync sends this to the experiment '{header.experiment}'."
            )
        return experiment_of(self._folder, self.store, header.experiment)

    def _note_upload(self, view: str | None, known: UploadRecord | None = None) -> None:
        """Note in the folder where it is in the store, unless that is what is `known` already."""
        assert self._remote is not None
        experiment = self._remote.info.experiment_id
        now = UploadRecord(
            uri=str(self.store), run_id=self.run_id, experiment_id=experiment, view=view
        )
        if now != known:
            with suppress(OSError):
                self._folder.write(now)

    @property
    def client(self) -> MlflowClient:
        return client_for(self.store)

    @property
    def run_id(self) -> str:
        assert self._remote is not None
        return str(self._remote.info.run_id)

    def _tag(self, tags: Mapping[str, str]) -> None:
        if tags:
            self.client.log_batch(self.run_id, tags=[RunTag(*pair) for pair in tags.items()])

    def _describe(self, text: str) -> None:
        """Set the run's description, unless the user has edited it in the dashboard."""
        tags = self.client.get_run(self.run_id).data.tags
        present = checksum(tags[_NOTE])[:16] if _NOTE in tags else None
        if present == tags.get(_NOTE_SENT):
            self._tag(_note_tags(text))

    def _log(self, points: Sequence[Metric]) -> None:
        """Send the points that the store lacks. It has all those up to a metric's latest."""
        latest = self._latest
        self._send([x for x in points if x.key not in latest or x.step > latest[x.key].step])

    def _log_final(self, metrics: Mapping[str, float], time: float) -> list[Metric]:
        """Send the final metrics that the store lacks, and return them all as it has them.

        At step 0 the dashboard draws them as bars, and at any other as curves of one point.
        """
        lacking = []
        for key, value in metrics.items():
            if (had := self._latest.get(key)) is None:
                lacking.append(Metric(key, value, ms(time), 0))
            elif had.value != value:  # Of an earlier end. MLflow shows the last by step and time.
                lacking.append(Metric(key, value, max(ms(time), had.timestamp + 1), had.step))
        self._send(lacking)
        self._latest |= {each.key: each for each in lacking}
        return [self._latest[key] for key in metrics]

    def _send(self, points: Sequence[Metric]) -> None:
        for batch in _batches(points, 1000):
            self.client.log_batch(self.run_id, metrics=batch)

    def _attach(self, file: Path, under: str | None = None) -> None:
        # A link in someone else's folder could point to any file of the user's.
        if file.is_file() and file.resolve().is_relative_to(self._folder.path.resolve()):
            self.client.log_artifact(self.run_id, str(file), under)


def _note_tags(text: str) -> dict[str, str]:
    note = as_markdown(text)
    return {_NOTE: note, _NOTE_SENT: checksum(note)[:16]} if note else {}


def experiment_of(folder: Folder, store: Store, name: str) -> str:
    """The id of a folder's experiment: the one that it was placed in, or else that with `name`."""
    placement = placement_of(folder, store)
    if placement and (placed := placement.experiment_id) and has_experiment(store, placed):
        return placed
    return experiment_id(store, name)


def _batches(items: Sequence[T], size: int) -> Iterator[Sequence[T]]:
    return (items[start : start + size] for start in range(0, len(items), size))
