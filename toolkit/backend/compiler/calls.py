"""The calls on whole arrays that a traced update makes between its passes."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

from toolkit.backend.arrays import Array, aligned_zeros, namespace
from toolkit.backend.compiler.passes import SCRATCH, PassPlan, Place
from toolkit.backend.compiler.symbols import Symbol
from toolkit.backend.elementwise import copy_into


class ArrayCalls:
    """A plan's whole-array calls. `buffers` has their scratch space and the given buffers."""

    def __init__(
        self, plan: PassPlan, nodes: Sequence[Symbol], buffers: Mapping[str, Array]
    ) -> None:
        state, self._plan = buffers["state"], plan
        scratch = aligned_zeros(plan.scratch_size, state.dtype, namespace(state))
        self.buffers = {**buffers, SCRATCH: scratch}
        self._results: dict[Symbol, list[Symbol]] = {}
        for node in nodes:
            if node.op == "result":
                self._results.setdefault(node.args[0], []).append(node)

    def results_of(self, call: Symbol) -> list[Symbol]:
        return self._results.get(call, [])

    def bind(
        self, call: Symbol, storage_of: Callable[[Symbol], Array | None]
    ) -> Callable[..., tuple[Any, ...]]:
        """Wrap a call node as a function, with its arrays in the scratch space.

        `storage_of` gives the memory of a number. Those that have none are the function's
        arguments, or are only in the results that it returns.
        """
        operands = [
            self._view(self._plan.operands[call, position], arg)
            if arg.is_array
            else storage_of(arg)
            for position, arg in enumerate(call.args)
        ]
        places = {
            each.payload: self._view(self._plan.results[each], each)
            if each.is_array
            else storage_of(each)
            for each in self.results_of(call)
        }
        targets = {position: target for position, target in places.items() if target is not None}

        def run(*numbers: float) -> tuple[Any, ...]:
            given = map(float, numbers)
            outputs = call.payload(*[next(given) if view is None else view for view in operands])
            outputs = outputs if isinstance(outputs, tuple) else (outputs,)
            for position, target in targets.items():
                copy_into(target, outputs[position])
            return outputs

        return run

    def _view(self, place: Place, array: Symbol) -> Array:
        return self.buffers[place.buffer][place.offset :][: array.size].reshape(array.shape)
