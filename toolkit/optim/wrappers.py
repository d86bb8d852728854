"""Transforms that decide when an inner one runs, or that watch it."""

from typing import Any

import numpy as np

from toolkit.backend import namespace, trees
from toolkit.errors import UserError
from toolkit.optim.combinators import require_transform
from toolkit.optim.state import norm_of
from toolkit.optim.transform import (
    SEPARATOR,
    Leaves,
    Params,
    State,
    Transform,
    cast,
    no_change,
    plain_number,
    select,
)
from toolkit.settings import Count, Natural, checked


class _Wrapper(Transform):
    """A transform around one `inner` transform, whose state it keeps under `key`."""

    def __init__(self, inner: Transform) -> None:
        require_transform(inner)
        self.inner, self.key = inner, f"inner_{inner.name}"
        self.parts = {self.key: inner}

    def apply_inner_if(
        self, condition: Any, updates: Leaves, state: State, params: Params
    ) -> tuple[Leaves, State]:
        """Apply the inner transform if `condition` holds. Else no update, and no new state."""
        outer = params.context.due
        due = condition if outer is True else np.logical_and(outer, condition)
        results, new = self.inner.apply(updates, state[self.key], params.within(due=due))
        before, after = trees.flatten(state[self.key], SEPARATOR), trees.flatten(new, SEPARATOR)
        chosen = {path: select(condition, after[path], before[path]) for path in after}
        results = {
            name: cast(select(condition, each, no_change(each)), each)
            for name, each in results.items()
        }
        return results, {self.key: trees.unflatten(new, chosen, SEPARATOR)}


class _MultiSteps(_Wrapper):
    """The transform behind `multi_steps`."""

    name = "multi_steps"

    def __init__(self, inner: Transform, every: int) -> None:
        super().__init__(inner)
        self.every = every

    def start(self, params: Params) -> State:
        zeros = {name: namespace(x).zeros((), x.dtype) for name, x in params.leaves.items()}
        totals = {name: np.broadcast_to(zeros[name], x.shape) for name, x in params.leaves.items()}
        return {"gathered": 0, "total": totals, self.key: self.inner.start(params)}

    def apply(self, updates: Leaves, state: State, params: Params) -> tuple[Leaves, State]:
        totals = {name: cast(state["total"][name] + each, each) for name, each in updates.items()}
        due = state["gathered"] + 1 == self.every
        means = {name: cast(total / self.every, total) for name, total in totals.items()}
        results, inner = self.apply_inner_if(
            due, means, state, params.within(gradients=dict(means))
        )
        totals = {name: select(due, np.zeros_like(each), each) for name, each in totals.items()}
        return results, {
            "gathered": select(due, 0, state["gathered"] + 1),
            "total": totals,
            **inner,
        }


@checked
def multi_steps(inner: Transform, every: Count) -> Transform:
    """Accumulate gradients, and apply `inner` to their mean at intervals. Other updates are 0.

    Args:
        inner: The transform to wrap.
        every: The number of gradients to accumulate for each update of `inner`.
    """
    return _MultiSteps(inner, every)


class _IfFinite(_Wrapper):
    """The transform behind `apply_if_finite`."""

    name = "apply_if_finite"

    def __init__(self, inner: Transform, limit: int) -> None:
        super().__init__(inner)
        self.limit = limit

    def start(self, params: Params) -> State:
        return {"in_a_row": 0, "non_finite": 0, self.key: self.inner.start(params)}

    def apply(self, updates: Leaves, state: State, params: Params) -> tuple[Leaves, State]:
        finite = sum(np.sum(~np.isfinite(each)) for each in updates.values()) == 0
        in_a_row = select(finite, 0, state["in_a_row"] + 1)
        passes = finite | (in_a_row > self.limit)
        results, inner = self.apply_inner_if(passes, updates, state, params)
        non_finite = state["non_finite"] + select(finite, 0, 1)
        return results, {"in_a_row": in_a_row, "non_finite": non_finite, **inner}

    def report(self, state: State) -> dict[str, Any]:
        return super().report(state) | {"non_finite_gradients": state["non_finite"]}


@checked
def apply_if_finite(inner: Transform, max_consecutive_errors: Natural = 10) -> Transform:
    """Skip gradients that hold NaN or infinity; after too many in a row, let them through.

    Args:
        inner: The transform to wrap.
        max_consecutive_errors: The maximum number of consecutive gradients to skip.
    """
    return _IfFinite(inner, max_consecutive_errors)


class _Stats(_Wrapper):
    """The transform behind `with_gradient_stats`."""

    name = "with_gradient_stats"
    _NORMS = ("grad_norm", "update_norm", "param_norm")

    def start(self, params: Params) -> State:
        return dict.fromkeys(self._NORMS, 0.0) | {self.key: self.inner.start(params)}

    def apply(self, updates: Leaves, state: State, params: Params) -> tuple[Leaves, State]:
        if any(param is None for param in params.leaves.values()):
            raise UserError(f"{self.name} needs the parameters. Call update(grads, state, params).")
        results, inner = self.inner.apply(updates, state[self.key], params)
        norms = (plain_number(norm_of(each)) for each in (updates, results, params.leaves))
        return results, dict(zip(self._NORMS, norms, strict=True)) | {self.key: inner}

    def report(self, state: State) -> dict[str, Any]:
        return super().report(state) | {name: state[name] for name in self._NORMS}


def with_gradient_stats(inner: Transform) -> Transform:
    """Report the global norms `grad_norm`, `update_norm` and `param_norm` as metrics.

    The last is taken before the update.

    Args:
        inner: The transform to wrap.
    """
    return _Stats(inner)
