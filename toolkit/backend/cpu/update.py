"""A traced update as jobs: fused passes over the tensors, and arithmetic on a table of numbers."""

from collections.abc import Callable, Mapping, Sequence
from functools import partial
from typing import Any

import numpy as np

from toolkit.backend.arrays import Array
from toolkit.backend.compiler.calls import ArrayCalls
from toolkit.backend.compiler.layout import tabulate
from toolkit.backend.compiler.passes import Loop, PassPlan
from toolkit.backend.compiler.symbols import OfCount, Symbol, in_order
from toolkit.backend.cpu.jobs import generated
from toolkit.backend.cpu.loops import ON_NUMBERS, OPERATIONS, loop_source
from toolkit.backend.cpu.thread_pool import parts_for
from toolkit.backend.recording import MOST_STEPS, current_recording, in_python

# Sums are taken chunk by chunk and then added in float64, in order. That bounds their rounding,
# and makes them the same bits on any number of threads.
_CHUNK = 16_384


class NativeUpdate:
    """A traced update, compiled for the CPU and bound to its buffers.

    `run` rewrites the buffers as `stores` says. They are the flat arrays that input symbols point
    into, one of them named `state`. `numbers` maps each input number to its new value. Numbers stay
    in a table, where `place` puts them and `fetch` finds them.
    """

    def __init__(
        self,
        buffers: Mapping[str, Array],
        stores: Mapping[Symbol, Symbol],
        numbers: Mapping[Symbol, Symbol],
    ) -> None:
        nodes = in_order([*stores.values(), *numbers.values()])
        self._plan = plan = PassPlan(nodes, stores)
        self._calls, self._inputs = ArrayCalls(plan, nodes, buffers), len(numbers)
        self._slots = {node: slot for slot, node in enumerate(numbers)}
        self._known: dict[Any, int] = {}
        self._table = np.zeros(len(nodes) + 2 * len(numbers))
        summed = [node.args[0].size for node in nodes if node.op == "sum"]
        self._sums, self._summed = np.zeros(sum(1 + size // _CHUNK for size in summed)), 0
        self._schedules = {node: k for k, node in enumerate(filter(_reads_schedule, nodes))}
        self._windows = np.zeros((len(self._schedules), 1 + MOST_STEPS))
        self._code: list[list[int]] = []
        self.steps: list[tuple[str, Callable[[], Any]]] = []
        """The kind and the function of each thing that `run` does: numbers, a loop, or a call."""
        for phase, loops in enumerate([*plan.passes, []]):
            for node in nodes:
                if node.phase == phase and not node.is_array and node not in self._slots:
                    self._evaluate(node)
            if loops:
                self._add_pass(loops)
        # All are read before any is written, since one may take another's old value.
        new = [self._computed("positive", self._slots[each]) for each in numbers.values()]
        self._code += [[OPERATIONS.index("positive"), k, slot, 0, 0] for k, slot in enumerate(new)]
        self._flush()

    def fetch(self, numbers: list[Any]) -> list[Any]:
        return list(self._table[: self._inputs])

    def place(self, numbers: list[Any]) -> None:
        self._table[: self._inputs] = numbers

    def run(self, *numbers: Any) -> list[Any]:
        """Make one update. `numbers` come back as they are, since the table has the new ones."""
        self._read_schedules(range(1))
        if (recording := current_recording()) is not None:
            recording.preparations.append(self._read_schedules)
        for _, step in self.steps:
            step()
        return [*numbers]

    def _read_schedules(self, steps: range) -> range:
        """Fill the windows for some updates. Those end before one whose schedule would raise."""
        for node, window in zip(self._schedules, self._windows, strict=True):
            first = float(self._table[self._slots[node.args[0]]])
            values = [first, node.payload(first)]
            try:
                for ahead in range(1, len(steps)):
                    values.append(node.payload(first + ahead))
            except Exception:  # It raises again when that update is the next.
                steps = steps[: len(values) - 1]
            window[: len(values)] = values
        return steps

    def _evaluate(self, node: Symbol) -> None:
        """Add what computes a number, and give it a slot in the table."""
        operands = [self._slots.get(arg, 0) for arg in node.args]
        if node.op == "constant":
            self._slots[node] = self._slot_for(repr(node.payload))
            self._table[self._slots[node]] = node.payload
        elif _reads_schedule(node):
            self._slots[node] = self._computed("look_up", *operands, self._schedules[node])
        elif node.op == "call":
            self._add_call(node)
        elif node.op == "result":
            self._slots[node] = operands[0]  # A schedule's. Other calls have placed their results.
        else:
            self._slots[node] = self._computed(node.op, *operands)

    def _slot_for(self, key: Any) -> int:
        return self._known.setdefault(key, self._inputs + len(self._known))

    def _computed(self, operation: str, *operands: int) -> int:
        """Queue an instruction, and give its result's slot. What tensors share is computed once."""
        if (key := (operation, *operands)) not in self._known:
            self._code.append(
                [OPERATIONS.index(operation), self._slot_for(key), *operands, 0, 0][:5]
            )
        return self._known[key]

    def _add_call(self, call: Symbol) -> None:
        self._flush()
        results = dict.fromkeys(x for x in self._calls.results_of(call) if not x.is_array)
        self._slots |= {each: self._slot_for((call, each.payload)) for each in results}
        given = [self._slots[arg] for arg in call.args if not arg.is_array]
        run = self._calls.bind(
            call, lambda x: self._table[self._slots[x], ...] if x in results else None
        )
        if getattr(call.payload, "launches", False) and not given:
            self.steps.append(("call", run))
        else:
            self.steps.append(("call", partial(in_python, lambda: run(*self._table[given]))))

    def _add_pass(self, loops: Sequence[Loop]) -> None:
        self._flush()
        buffers, start = self._calls.buffers, self._summed
        source_of = partial(loop_source, buffers=list(buffers))
        tables, firsts = tabulate(
            loops, self._plan.results, _CHUNK, source_of, self._slots.__getitem__
        )
        for source, rows in tables.items():
            job = generated(source, "work", buffers["state"].dtype.name)
            given = *buffers.values(), _interleaved(rows), self._table, self._sums[start:]
            parts = partial(parts_for, sum(row[0] for row in rows))
            self.steps.append(("loop", job.prepared(parts, *given)))
        for k, total in enumerate(total for loop in loops for total in loop.sums):
            self._slots[total] = self._computed("sum", start + firsts[k], start + firsts[k + 1])
        self._summed += firsts[-1]

    def _flush(self) -> None:
        """Have the queued instructions run."""
        if self._code:
            given = np.array(self._code, np.int64), self._table, self._sums, self._windows
            job, self._code = generated(ON_NUMBERS, "work", "float64"), []
            self.steps.append(("numbers", job.prepared(lambda: 1, *given)))


def _reads_schedule(node: Symbol) -> bool:
    """Say whether a node calls a schedule on a count that is known before the update."""
    return node.op == "call" and isinstance(node.payload, OfCount) and node.args[0].op == "input"


def _interleaved(rows: list[list[int]]) -> Array:
    """Order a table's chunks so that a thread gets its own share of each tensor.

    The products divide a tensor in the same way, so its weights stay in that thread's cache.
    """
    table = np.array(rows, np.int64)
    starts = np.flatnonzero([True, *((np.diff(table[:, 1]) != _CHUNK) | (table[:-1, 0] < _CHUNK))])
    shares = [(np.arange(count) + 0.5) / count for count in np.diff([*starts, len(table)])]
    return table[np.argsort(np.concatenate(shares), kind="stable")]
