"""The host's part of an update on a GPU, printed as a Python function of the state's numbers."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np

from toolkit.backend.arrays import Array
from toolkit.backend.compiler.calls import ArrayCalls
from toolkit.backend.compiler.formulas import FORMULAS
from toolkit.backend.compiler.passes import Loop, PassPlan
from toolkit.backend.compiler.symbols import Symbol, in_order


class HostProgram(ABC):
    """The arithmetic of a traced update that follows from counts and settings.

    `run(*numbers)` returns the new numbers. `DeviceProgram` adds the passes that do `stores`.

    `buffers` are the flat arrays that input symbols point into, one of them named `state`.
    `numbers` maps each input number to its new value.
    """

    def __init__(
        self,
        buffers: Mapping[str, Array],
        stores: Mapping[Symbol, Symbol],
        numbers: Mapping[Symbol, Symbol],
    ) -> None:
        nodes = in_order([*stores.values(), *numbers.values()])
        self._plan = plan = PassPlan(nodes, stores)
        self._calls = ArrayCalls(plan, nodes, buffers)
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
                self._add_pass(loops)
        returned = self._returned(numbers)
        self._lines.append(f"return [{self._join(returned)}]")
        source = "\n    ".join([f"def run({self._join(list(numbers))}):", *self._lines])
        exec(source, self._scope)
        self.run: Callable[..., list[Any]] = self._scope["run"]

    @abstractmethod
    def _add_pass(self, loops: Sequence[Loop]) -> None:
        """Compile one pass, and name its sums."""

    @abstractmethod
    def _returned(self, numbers: Mapping[Symbol, Symbol]) -> list[Symbol]:
        """List the symbols whose values `run` returns."""

    def _bind(self, function: Callable[..., Any]) -> str:
        """Put a function in the scope of the generated code, and give its name there."""
        self._scope[name := f"call{len(self._scope)}"] = function
        return name

    def _join(self, nodes: Sequence[Symbol]) -> str:
        """List the names of the numbers among `nodes`, with commas."""
        return ", ".join(self._names[node] for node in nodes if not node.is_array)

    def _evaluate(self, node: Symbol) -> str:
        """Add the line that computes a number, and give its name.

        What every tensor computes alike is computed once.
        """
        if node.op == "constant":
            name = self._known.setdefault(repr(node.payload), f"c{len(self._known)}")
            self._scope[name] = np.float64(node.payload)
            return name
        if node.op == "call":
            call = self._bind(self._calls.bind(node, self._storage_of_number))
            expression = f"{call}({self._join(node.args)})"
        elif node.op == "result":
            expression = f"real({self._names[node.args[0]]}[{node.payload}])"
        else:
            expression = FORMULAS[node.op].format(*(self._names[arg] for arg in node.args))
        if expression not in self._known:
            self._known[expression] = f"v{len(self._known)}"
            self._lines.append(f"{self._known[expression]} = {expression}")
        return self._known[expression]

    @abstractmethod
    def _storage_of_number(self, node: Symbol) -> Array | None:
        """Give the device memory of a number, or None if it is a variable of `run`."""
