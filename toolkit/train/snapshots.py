"""The last and the best checkpoint of a run, between the moments at which they are saved."""

from dataclasses import replace

from toolkit.storage.checkpoint import Checkpoint
from toolkit.train.observer import Observer

IN_MEMORY_BYTES = 256 << 20
"""The size up to which a checkpoint is copied and saved later. A larger one is saved at once."""


class Snapshots:
    """A run's last and best checkpoints, until they are saved.

    A small one waits in memory, so that short epochs do not wait for the disk. A large one would
    double the run's memory, so it goes to the disk straight from the live arrays. Only its
    weights are copied, and only if it is the `best`, which is scored at the end.
    """

    def __init__(self) -> None:
        self.best: Checkpoint | None = None
        self._last: Checkpoint | str = ""  # Of a large one, only the digest of its weights.
        self._unsaved: dict[str, Checkpoint] = {}

    @property
    def weights_sha256(self) -> str:
        """The digest of the last checkpoint's weights. It is empty until there is one."""
        return self._last if isinstance(self._last, str) else self._last.weights_sha256

    def take(self, live: Checkpoint, observer: Observer, is_best: bool = False) -> None:
        """Make the state of training as it is now the last checkpoint, and perhaps the best."""
        names, is_large = ["last", "best"] if is_best else ["last"], live.nbytes > IN_MEMORY_BYTES
        self._last = last = live if is_large else live.copy()
        self._unsaved |= dict.fromkeys(names, last)
        self.best = last if is_best else self.best
        if is_large:
            self.save(observer)
            self._last = live.weights_sha256
            self.best = _for_scoring(live).copy() if is_best else self.best

    def restore(self, last: Checkpoint, best: Checkpoint | None) -> None:
        """Start from saved checkpoints. If the best is lost, a validated last takes its place."""
        if best is None and last.metrics:
            best = self._unsaved["best"] = last
        self._last, self.best = last.weights_sha256, best and _for_scoring(best)

    def save(self, observer: Observer) -> None:
        """Save what is not on disk: the best first, so that the last never refers to a lost one."""
        for name in sorted(self._unsaved):
            observer.checkpointed(name, self._unsaved[name])
            del self._unsaved[name]


def _for_scoring(checkpoint: Checkpoint) -> Checkpoint:
    return replace(checkpoint.for_use(), state=checkpoint.state)
