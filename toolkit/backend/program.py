"""A traced update as a Python function: arithmetic on numbers, around the fused passes."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np

from toolkit.backend import kernels
from toolkit.backend.arrays import Array, aligned_zeros
from toolkit.backend.formulas import FORMULAS
from toolkit.backend.passes import SCRATCH, Place, Plan
from toolkit.backend.symbols import Symbol, in_order


class Program:
    """`run(*numbers)` rewrites the buffers as `stores` says, and returns the new numbers.

    `buffers` are the flat arrays that input symbols point into, one of them named `state`.
    `numbers` maps each input number to its new value. `source` shows what was generated.
    """

    def __init__(
        self,
        buffers: Mapping[str, Array],
        stores: Mapping[Symbol, Symbol],
        numbers: Mapping[Symbol, Symbol],
        board: Array,
    ) -> None:
        nodes = in_order([*stores.values(), *numbers.values()], lambda node: False)
        self._plan = plan = Plan(nodes, stores)
        scratch = aligned_zeros(plan.scratch_size, buffers["state"].dtype)
        self._buffers = {**buffers, SCRATCH: scratch}
        # Numbers are NumPy's, which give NaN or infinity where Python's would raise.
        self._scope: dict[str, Any] = {"np": np, "real": np.float64, "exp": np.exp, "tanh": np.tanh}
        self._names = {node: f"in{k}" for k, node in enumerate(numbers)}
        self._known: dict[str, str] = {}
        self._lines: list[str] = []
        for phase, loops in enumerate([*plan.passes, []]):
            for node in nodes:
                if node.phase == phase and not node.is_array and node not in self._names:
                    self._names[node] = self._evaluate(node)
            if loops:
                run = kernels.loops.Pass(
                    loops, plan.results, self._buffers, self._names.__getitem__, board
                )
                self._names |= {total: f"sum{phase}_{k}" for k, total in enumerate(run.sums)}
                self._scope[f"pass{phase}"] = run
                self._lines.append(
                    f"[{self._join(run.sums)}] = pass{phase}({', '.join(run.arguments)})"
                )
        self._lines.append(f"return [{self._join(list(numbers.values()))}]")
        self.source = "\n    ".join([f"def run({self._join(list(numbers))}):", *self._lines])
        exec(self.source, self._scope)
        self.run: Callable[..., list[Any]] = self._scope["run"]

    def _join(self, nodes: Sequence[Symbol]) -> str:
        return ", ".join(self._names[node] for node in nodes if not node.is_array)

    def _evaluate(self, node: Symbol) -> str:
        """The name of a number. What every tensor works out alike is worked out once."""
        if node.op == "constant":
            name = self._known.setdefault(repr(node.payload), f"c{len(self._known)}")
            self._scope[name] = np.float64(node.payload)
            return name
        if node.op == "call":
            function = f"call{len(self._known)}"
            self._scope[function] = self._caller(node)
            expression = f"{function}({self._join(node.args)})"
        elif node.op == "result":
            expression = f"real({self._names[node.args[0]]}[{node.payload}])"
        else:
            expression = FORMULAS[node.op].format(*(self._names[arg] for arg in node.args))
        if expression not in self._known:
            self._known[expression] = f"v{len(self._known)}"
            self._lines.append(f"{self._known[expression]} = {expression}")
        return self._known[expression]

    def _caller(self, node: Symbol) -> Callable[..., tuple[Any, ...]]:
        operands = [
            self._view(self._plan.operands[node, position], arg) if arg.is_array else None
            for position, arg in enumerate(node.args)
        ]
        homes = {
            result.payload: self._view(place, result)
            for result, place in self._plan.results.items()
            if result.args[0] is node
        }

        def call(*numbers: float) -> tuple[Any, ...]:
            given = map(float, numbers)
            outputs = node.payload(*[next(given) if view is None else view for view in operands])
            outputs = outputs if isinstance(outputs, tuple) else (outputs,)
            for position, home in homes.items():
                home[...] = outputs[position]
            return outputs

        return call

    def _view(self, place: Place, array: Symbol) -> Array:
        return self._buffers[place.buffer][place.offset :][: array.size].reshape(array.shape)
