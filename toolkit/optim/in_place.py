"""A transform bound to a model's flat buffers, as training uses it."""

from collections.abc import Callable, Collection, Iterator, Mapping
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from toolkit.backend import Array, Backend, FlatBuffer, may_read, random, to_host, trees
from toolkit.backend.compiler.passes import Place
from toolkit.backend.compiler.symbols import Symbol, constant
from toolkit.backend.cpu.update import NativeUpdate
from toolkit.backend.cuda.graph import being_captured
from toolkit.backend.cuda.program import DeviceProgram
from toolkit.backend.cuda.registry import passes_self_check
from toolkit.backend.recording import current_recording
from toolkit.optim import self_check
from toolkit.optim.context import without_occasional_work
from toolkit.optim.state import apply_updates, matched_state, save_state
from toolkit.optim.traceability import explaining_untraceable
from toolkit.optim.transform import (
    SEPARATOR,
    Leaves,
    Params,
    State,
    Transform,
    UpdateContext,
    first_state,
)

Changes = dict[Symbol, Symbol]
Program = NativeUpdate | DeviceProgram


class Batch(NamedTuple):
    """The batch of an update: its `loss`, and a function that fills `grads` for it again."""

    loss: Any = None
    backward: Callable[[], Any] | None = None


_NO_BATCH = Batch()
# For a trace that is only looked at, and never run.
_UNBOUND = UpdateContext({}, loss=float, gradient_at=dict)


class Optimizer:
    """A transform with its state. `step()` moves `params` by `grads`, in fused passes if it can.

    A parameter that `grads` lacks is frozen: the transform sees a gradient of 0 for it. `seed`
    seeds the stages' random numbers. On a GPU, updates change no array once `halted` is not 0, so
    the host need not wait for the device to stop a run that has diverged.
    """

    def __init__(
        self,
        transform: Transform,
        params: FlatBuffer,
        grads: FlatBuffer,
        backend: Backend,
        seed: int = 0,
    ) -> None:
        self._seed, self._batch = seed, _NO_BATCH
        self.transform, self.params, self.grads, self._xp = transform, params, grads, backend.xp
        first = first_state(transform, params.views)
        fields = trees.flatten(first, SEPARATOR)
        self._structure = trees.unflatten(first, dict.fromkeys(fields), SEPARATOR)
        self._paths = list(fields)
        self._kinds = {path: type(x) for path, x in fields.items() if isinstance(x, int | float)}
        shapes = {path: x.shape for path, x in fields.items() if path not in self._kinds}
        self._arrays = FlatBuffer(shapes, params.flat.dtype, backend.xp)
        self.halted: Array = None if backend.gpu is None else backend.xp.zeros((), np.int64)
        self.program: Program | None = None
        self.state = first
        self._metrics_state = self.state
        """A state that `metrics` refreshes in place, which is cheaper than building one."""
        self._slots = list(_number_slots(self._metrics_state))
        self._is_checked = backend.gpu is None
        if backend.fused:
            flats = {"params": params.flat, "grads": grads.flat, "state": self._arrays.flat}
            context = UpdateContext({}, self._read_loss, self._gradient_at, seed, backend.xp)
            traced = trace_update(
                transform, params.views, grads.views, self._metrics_state, context
            )
            if self.halted is None:
                self.program = NativeUpdate(flats, *traced)
            else:
                self.program = DeviceProgram(flats, *traced, self.halted)
            self.program.place(self._numbers)

    @property
    def state(self) -> State:
        """The transform's state. Its arrays are views, which the next step overwrites."""
        state: State = trees.unflatten(self._structure, self.fields(), SEPARATOR)
        return state

    @state.setter
    def state(self, state: State) -> None:
        fields = trees.flatten(state, SEPARATOR)
        self._arrays.assign(fields)
        self._numbers: list[Any] = [
            np.float64(float(fields[path]))
            if kind is int or may_read(fields[path])
            else fields[path]
            for path, kind in self._kinds.items()
        ]
        if self.program:
            self.program.place(self._numbers)

    def fields(self) -> dict[str, Any]:
        """The leaves of `state`, by their paths."""
        found = dict(zip(self._kinds, self._read_numbers(), strict=True)) | self._arrays.views
        return {path: found[path] for path in self._paths}

    @property
    def is_replayable(self) -> bool:
        """Whether a step can be captured in a CUDA graph."""
        return isinstance(self.program, DeviceProgram) and self.program.is_replayable

    def metrics(self) -> dict[str, float]:
        """The transform's metrics of the latest update, at a cost that suits every step."""
        for (holder, key), value in zip(self._slots, self._read_numbers(), strict=True):
            holder[key] = value
        return self.transform.metrics(self._metrics_state)

    def step(self, batch: Batch = _NO_BATCH) -> None:
        """Make one update. Before its first on a GPU, the kernels must pass their self-check."""
        if not self._is_checked:
            self._check_kernels()
        self._update(batch)

    def next_updates(self, batch: Batch = _NO_BATCH) -> Leaves:
        """Advance the state by the plain code, and return the updates without applying them."""
        self._batch, grad_fn = batch, self._gradient_at if batch.backward else None
        given = self._of_all_parameters(self.grads.views), self.state, self.params.views
        updates, self.state = self.transform.update(
            *given, value=batch.loss, grad_fn=grad_fn, seed=self._seed
        )
        return dict(updates)

    def _of_all_parameters(self, gradients: Leaves) -> Leaves:
        """The gradients in the order of the parameters, with zeros for the frozen ones."""
        xp, params = self._xp, self.params.views
        zero = xp.zeros((), self.params.flat.dtype)
        return {
            name: gradients[name] if name in gradients else xp.broadcast_to(zero, x.shape)
            for name, x in params.items()
        }

    def _read_loss(self) -> Any:
        assert self._batch.loss is not None, "this chain needs the batch's loss"
        return self._batch.loss

    def _gradient_at(self, points: Leaves) -> Leaves:
        """The gradients with other values in some parameters. Both buffers are put back."""
        assert self._batch.backward, "this chain needs a second gradient"
        flats = self.params.flat, self.grads.flat
        before = [each.copy() for each in flats]
        try:
            for name in points.keys() & self.grads.views:
                self.params.views[name][...] = points[name]
            self._batch.backward()
            return self._of_all_parameters({k: x.copy() for k, x in self.grads.views.items()})
        finally:
            for flat, old in zip(flats, before, strict=True):
                flat[...] = old

    @np.errstate(divide="ignore", invalid="ignore")
    def _update(self, batch: Batch) -> None:
        self._batch = batch
        if (graph := being_captured()) and isinstance(program := self.program, DeviceProgram):
            graph.feed(program.addresses, lambda step: self._prepare(program))
            program.launch()
            return
        if recording := current_recording():
            recording.preparations.append(partial(self._prepare_for, batch))
        if self.program:
            self._numbers = self.program.run(*self._numbers)
            return
        flats = () if self.halted is None else (self.params.flat, self._arrays.flat)
        before = [each.copy() for each in flats]
        apply_updates(self.params.views, self.next_updates(batch), in_place=True)
        for flat, old in zip(flats, before, strict=True):
            flat[...] = np.where(self.halted != 0, old, flat)

    def _prepare_for(self, batch: Batch, steps: range) -> range:
        """Before a replay: go back to the batch of its recording, whose arrays it refills."""
        self._batch = batch
        return steps

    @np.errstate(divide="ignore", invalid="ignore")
    def _prepare(self, program: DeviceProgram) -> Any:
        """Do the host's part of an update that a graph replays, and give the words to feed."""
        self._numbers, words = program.prepare(self._numbers)
        return words.tolist()

    def _check_kernels(self) -> None:
        """Go over to the plain code if the CUDA kernels disagree with it."""
        self._is_checked = True
        if not isinstance(program := self.program, DeviceProgram):
            return

        def agrees() -> bool:
            start = to_host(self.params.flat)
            # A decomposition is no kernel of ours, and rounding decides some of its eigenvectors.
            with without_occasional_work():
                return self_check.agree(self._try(program, start), self._try(None, start), start)

        # Before a first step that is not finite, too, the check must have its updates.
        halted, sources = self.halted.copy(), tuple(each.source for each in program.kernels)
        self.halted[...] = 0
        if not passes_self_check("the optimizer", self.params.flat, agrees, sources):
            self.program = None
        self.halted[...] = halted

    def _try(self, program: Program | None, start: Array) -> Leaves:
        """The outcome of a few updates with made-up gradients. Everything is put back after it."""
        params, grads, xp = self.params.flat, self.grads.flat, self._xp
        own, state, gradient = self.program, self.state, to_host(grads)
        saved, self.program = save_state(state), program
        made_up = Batch(1.0, lambda: None)
        try:
            for step in range(self_check.STEPS):
                grads[...] = random.noise(random.key(step, "self-check"), grads.shape, xp)
                self._update(made_up)
            return {"change": to_host(params) - start, **save_state(self.state)}
        finally:
            params[...], grads[...] = xp.asarray(start), xp.asarray(gradient)
            self.program = own
            self.state = matched_state(state, saved)

    def _read_numbers(self) -> list[Any]:
        if self.program:
            self._numbers = self.program.fetch(self._numbers)
        pairs = zip(self._kinds.values(), self._numbers, strict=True)
        return [kind(value) if may_read(value) else value for kind, value in pairs]


@np.errstate(divide="ignore", invalid="ignore")
@explaining_untraceable()
def trace_update(
    transform: Transform,
    tree: Leaves,
    trained: Collection[str],
    state: State,
    context: UpdateContext = _UNBOUND,
) -> tuple[Changes, Changes]:
    """Trace one update. Returns the new value of each array that changes, and of each number.

    Only the shapes of the parameters and of the state are read. Those not `trained` never change.
    """
    fields, key = trees.flatten(state, SEPARATOR), transform.name
    numbers = {path: Symbol("input") for path, x in fields.items() if isinstance(x, int | float)}
    arrays = _symbols("state", {path: x for path, x in fields.items() if path not in numbers})
    params, given = _symbols("params", tree), _symbols("grads", {x: tree[x] for x in trained})
    grads = {name: given[name] if name in given else constant(0, x) for name, x in params.items()}
    before = trees.unflatten(state, numbers | arrays, SEPARATOR)[key]
    updates, after = transform.apply(
        grads, before, Params(params, tree, context._replace(gradients=dict(grads)))
    )
    new = {
        path: value if isinstance(value, Symbol) else constant(value)
        for path, value in trees.flatten({key: after}, SEPARATOR).items()
    }
    stores = {params[name]: params[name] + updates[name] for name in trained}
    stores |= {old: new[path] for path, old in arrays.items() if new[path] is not old}
    return stores, {old: new[path] for path, old in numbers.items()}


def _number_slots(state: Any) -> Iterator[tuple[Any, Any]]:
    """The container and the key of each number in a state."""
    for key, value in state.items() if isinstance(state, dict) else enumerate(state):
        if isinstance(value, int | float):
            yield state, key
        elif isinstance(value, dict | list):
            yield from _number_slots(value)


def _symbols(buffer: str, arrays: Mapping[str, Array]) -> dict[str, Symbol]:
    """An input symbol for each array, at the place that it has in a `FlatBuffer` of them all."""
    symbols, offset = {}, 0
    for path, x in arrays.items():
        place, owner = Place(buffer, offset), path.rpartition(SEPARATOR)[2]
        symbols[path] = Symbol("input", (), x.shape, place, owner, precision=x.dtype.name)
        offset += x.size
    return symbols
