"""The training batches, as a function of the step."""

from toolkit.backend import Array, Backend, random
from toolkit.data.dataset import Split


class Batches:
    """Each epoch visits every example once, in an order of its own. Its last batch may be short."""

    def __init__(self, split: Split, size: int, seed: int, shuffle: bool, backend: Backend) -> None:
        self.size, self.seed, self.shuffle, self._xp = size, seed, shuffle, backend.xp
        self._inputs, self._targets = map(backend.to_device, (split.inputs, split.targets))
        self.per_epoch = -(-len(split) // size)
        self._order = self._xp.arange(len(split))
        self._ordered_epoch: int | None = None

    def rows(self, step: int) -> Array:
        epoch, place = divmod(step, self.per_epoch)
        if self.shuffle and epoch != self._ordered_epoch:
            order = random.permutation(random.key(self.seed, "order", epoch), len(self._order))
            self._order, self._ordered_epoch = self._xp.asarray(order), epoch
        return self._order[place * self.size : (place + 1) * self.size]

    def at(self, step: int) -> tuple[Array, Array]:
        rows = self.rows(step)
        return self._inputs.take(rows, axis=0), self._targets.take(rows, axis=0)
