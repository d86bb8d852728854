"""A traced update that never waits for the device.

Numbers that follow from counts and settings are worked out on the host, and fed to a table on the
device in one launch. Those that follow from a sum, such as a clip factor, are worked out in that
table, by the pass that takes the sum.
"""

from collections.abc import Callable, Mapping, Sequence
from functools import partial
from typing import Any

import numpy as np

from toolkit.backend.arrays import Array, namespace, to_host
from toolkit.backend.compiler.layout import tabulate
from toolkit.backend.compiler.passes import Loop
from toolkit.backend.compiler.symbols import OfCount, Symbol, in_order
from toolkit.backend.cuda.host_program import HostProgram
from toolkit.backend.cuda.launching import THREADS, Kernels, kernels_of
from toolkit.backend.cuda.printing import IN_C, loop_source, numbers_source, pass_source
from toolkit.backend.cuda.steps import Feed

# A thread takes more elements, up to this many, once a pass has blocks enough to fill a GPU.
_MOST_EACH, _BUSY_BLOCKS = 16, 512
# A schedule is Python. Where only the device knows the count, as under apply_if_finite, the host
# adds one value to a window at each update, and the device picks from it. When the window is
# full, the count is read.
_WINDOW = 1024


class DeviceProgram(HostProgram):
    """A traced update, compiled for a GPU.

    `run` is `prepare` on the host, a feed of its `words` to the `addresses`, and then `launch`.
    Nothing on the device changes once `halted` is not 0. `kernels` are all that it launches.
    """

    def __init__(
        self,
        buffers: Mapping[str, Array],
        stores: Mapping[Symbol, Symbol],
        numbers: Mapping[Symbol, Symbol],
        halted: Array,
    ) -> None:
        self._xp, self._halted = namespace(halted), halted
        nodes = in_order([*numbers, *stores.values(), *numbers.values()])
        self._on_device = _on_device(nodes, numbers)
        self._kept = [k for k, node in enumerate(numbers) if node in self._on_device]
        self._slots = {f"in{k}": slot for slot, k in enumerate(self._kept)}
        self._size = len(self._slots)
        self._windows = sum(_is_schedule(node) for node in self._on_device)
        self._table = self._xp.zeros(len(nodes) + self._windows * (_WINDOW + 3))
        self._constants: dict[int, float] = {}
        self._fed: list[str] = []
        self._statements: list[str] = []
        self._open_pass: Callable[[list[str]], None] | None = None
        self._launches: list[Callable[[], Any]] = []
        self.kernels: list[Kernels] = []
        self.age = 0
        """The updates since the host last knew every number."""
        self.is_replayable = all(_can_replay(node, self._on_device) for node in nodes)
        """Whether `launch` does the same at every update, so that a graph can replay it."""
        super().__init__(buffers, stores, numbers)
        self._scope["program"] = self
        table = np.zeros(len(self._table))
        table[list(self._constants)] = list(self._constants.values())
        self._table[...] = self._xp.asarray(table)
        self.addresses = [self._table[self._slots[name]].data.ptr for name in self._fed]
        self._feed, self._on_host, self.run = Feed(self.addresses), self.run, self._run

    def fetch(self, numbers: list[Any]) -> list[Any]:
        """Bring up to date those numbers, of what `run` last returned, that the device keeps."""
        if not (self._kept and self.age):
            return numbers
        self.age = 0
        fresh = dict(zip(self._kept, to_host(self._table[: len(self._kept)]), strict=True))
        return [fresh.get(k, number) for k, number in enumerate(numbers)]

    def place(self, numbers: list[Any]) -> None:
        """Upload the numbers that the device keeps, after they were set from outside `run`."""
        self.age = 0
        if self._kept:
            self._table[: len(self._kept)] = self._xp.asarray([numbers[k] for k in self._kept])

    def prepare(self, numbers: list[Any]) -> tuple[list[Any], Array]:
        """Do the host's part of an update. Gives the new numbers, and the words to feed."""
        if self._windows and self.age == _WINDOW:
            numbers = self.fetch(numbers)
        new = self._on_host(*numbers)
        self.age += 1
        return new, np.array(self._scope["fed"], float).view(np.uint64)

    def launch(self) -> None:
        """Queue the device's part of an update."""
        for launch in self._launches:
            launch()

    def _run(self, *numbers: Any) -> list[Any]:
        new, words = self.prepare([*numbers])
        if self.addresses:
            self._feed.write(words)
        self.launch()
        return new

    def _evaluate(self, node: Symbol) -> str:
        if node not in self._on_device:
            return super()._evaluate(node)
        if _is_schedule(node):
            return self._look_up(node)
        if node.op == "call":
            return self._call(node)
        if node.op == "result":
            return self._names[node.args[0]]  # A schedule's. Other calls name their results.
        return self._computed(IN_C[node.op].format(*map(self._read, node.args)))

    def _computed(self, expression: str) -> str:
        """Queue the statement that computes a number on the device, and give its name."""
        if expression not in self._slots:
            self._statements.append(f"d[{self._reserve(expression)}] = {expression};")
        return expression

    def _look_up(self, call: Symbol) -> str:
        """Queue the statements that extend a schedule's window and pick from it."""
        count, window = self._names[call.args[0]], self._size
        self._size += _WINDOW
        known = f"{self._bind(call.payload)}({count} + program.age)", "program.age", f"+{count}"
        value, age, first = (f"d[{self._slot(each)}]" for each in known)
        self._statements.append(f"d[{window} + int64({age})] = {value};")
        return self._computed(f"d[{window} + int64({self._read(call.args[0])} - {first})]")

    def _call(self, call: Symbol) -> str:
        """Add a call on whole arrays, whose numbers go to the device's table."""
        for node in self._calls.results_of(call):
            if not node.is_array:
                self._names[node] = f"result{self._size}"
                self._reserve(self._names[node])
        self._flush()
        given = [arg for arg in call.args if not arg.is_array and arg not in self._on_device]
        caller, numbers = self._calls.bind(call, self._storage_of_number), list[float]()
        keep = self._bind(partial(numbers.__setitem__, slice(None)))
        self._lines.append(f"{keep}([{self._join(given)}])")
        self._launches.append(lambda: caller(*numbers))
        return ""

    def _storage_of_number(self, node: Symbol) -> Array | None:
        if node not in self._on_device:
            return None
        return self._table[self._slots[self._names[node]]]

    def _add_pass(self, loops: Sequence[Loop]) -> None:
        """Add a pass. Its kernel is printed once the statements that follow it are known."""
        xp, buffers = self._xp, self._calls.buffers
        each = sum(loop.size for loop in loops) // (_BUSY_BLOCKS * THREADS)
        chunk = THREADS * min(max(each, 1), _MOST_EACH)
        tables, firsts = tabulate(loops, self._plan.results, chunk, loop_source, self._slot_of)
        self._flush()
        rows = [[k, *row] for k, table in enumerate(tables.values()) for row in table]
        columns, sums = max(map(len, rows)), [total for loop in loops for total in loop.sums]
        table = xp.asarray(np.array([row + [0] * (columns - len(row)) for row in rows], np.int64))
        first_sum = self._size
        for total in sums:
            self._names[total] = f"sum{self._size}"
            self._reserve(self._names[total])
        parts = xp.zeros(firsts[-1]), xp.asarray(firsts, np.int64), len(sums), first_sum
        given = len(rows), THREADS, *buffers.values(), table, self._table, *parts

        def close(ending: list[str]) -> None:
            source = pass_source([*tables], [*buffers], columns, bool(sums), ending)
            self._add_launch(source, *given)

        self._open_pass = close

    def _returned(self, numbers: Mapping[Symbol, Symbol]) -> list[Symbol]:
        """Store the device's new numbers, and list what `run` returns.

        The host keeps the last value that it knew of a number on the device.
        """
        new = [self._read(numbers[old]) for old in numbers if old in self._on_device]
        # All are read before any is written, since one may take another's old value.
        self._statements += [f"const real new{k} = {value};" for k, value in enumerate(new)]
        self._statements += [f"d[{k}] = new{k};" for k in range(len(new))]
        self._flush()
        self._scope["fed"] = []
        self._lines.append(f"fed[:] = [{', '.join(self._fed)}]")
        return [old if old in self._on_device else value for old, value in numbers.items()]

    def _read(self, node: Symbol) -> str:
        """Print the C++ expression that reads a number from the device's table."""
        return f"d[{self._slot_of(node)}]"

    def _slot_of(self, node: Symbol) -> int:
        """Give a number's index in the device's table."""
        name = self._names[node]
        if node.op == "constant" and name not in self._slots:
            self._constants[self._reserve(name)] = node.payload
        return self._slot(name)

    def _slot(self, name: str) -> int:
        """Give the index of a name in the device's table.

        A name that has none yet is a Python expression, whose value is fed at each update.
        """
        if name not in self._slots:
            self._reserve(name)
            self._fed.append(name)
        return self._slots[name]

    def _reserve(self, name: str) -> int:
        """Give a name the next free index of the device's table."""
        self._slots[name] = self._size
        self._size += 1
        return self._slots[name]

    def _flush(self) -> None:
        """Have the queued statements run: at the end of the pass before them, or else alone."""
        if self._open_pass:
            self._open_pass(self._statements)
        elif self._statements:
            self._add_launch(numbers_source(self._statements), 1, 1, self._table)
        self._open_pass, self._statements = None, []

    def _add_launch(self, source: str, blocks: int, threads: int, *arguments: Any) -> None:
        kernels = kernels_of(source, self._calls.buffers["state"].dtype, MOST_THREADS=THREADS)
        self.kernels.append(kernels)
        given = *arguments, self._halted
        self._launches.append(partial(kernels.launch, "run", blocks, threads, *given))


def _is_schedule(node: Symbol) -> bool:
    return node.op == "call" and isinstance(node.payload, OfCount)


def _can_replay(node: Symbol, on_device: set[Symbol]) -> bool:
    """Say whether a graph can replay a node: it is no call that mixes host and device values."""
    if node.op == "result" and node.is_array and node.args[0] not in on_device:
        return False
    if node.op != "call" or node not in on_device or _is_schedule(node):
        return True
    return all(arg in on_device or arg.op == "constant" for arg in node.args)


def _on_device(nodes: Sequence[Symbol], numbers: Mapping[Symbol, Symbol]) -> set[Symbol]:
    """Find all that follows from an array, in this update or through an earlier one's state."""
    found: set[Symbol] = set()
    while True:
        for node in nodes:
            if node.is_array or any(arg in found for arg in node.args):
                found.add(node)
        if not (more := {old for old, new in numbers.items() if new in found} - found):
            return found
        found |= more
