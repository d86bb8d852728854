"""What a rule can use besides its own tensor: global sums, the loss, gradients and randomness.

A rule sees one tensor at a time. When it asks for something that needs all of them, it is stopped
there. Once every tensor has got that far, the answer is worked out and each rule is called again.
"""

from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass, field
from functools import partial
from typing import Any, TypeAlias

import numpy as np

from toolkit.backend import Array, namespace, random
from toolkit.backend.compiler.symbols import Symbol, on_arrays, on_arrays_like
from toolkit.errors import UserError
from toolkit.optim.transform import Leaves, UpdateContext, cast

JointFunction: TypeAlias = Callable[[dict[str, Any], "RuleCall"], Mapping[str, Any]]
"""From each tensor's question to each tensor's answer. It also gets one of the waiting calls."""


@dataclass
class RuleCall:
    """The call of a rule on one tensor. `is_trial` marks a dry run to find its slots."""

    stage: str
    leaf: str
    update: Array
    count: Any
    context: UpdateContext
    is_trial: bool = False
    answers: list[Any] = field(default_factory=list)
    """What the functions of this module have given the rule so far."""
    asked: int = 0

    def run(self, rule: Callable[[], Any]) -> Any:
        self.asked, token = 0, _CALL.set(self)
        try:
            return rule()
        finally:
            _CALL.reset(token)

    def answer(self, work: Callable[[], Any]) -> Any:
        """Return the result of `work`, which is cached for when the rule is called again."""
        if self.asked == len(self.answers):
            self.answers.append(work())
        self.asked += 1
        found = self.answers[self.asked - 1]
        return tuple(map(own_copy, found)) if isinstance(found, tuple) else own_copy(found)


class _Waiting(BaseException):
    """The pause of a rule that needs the other tensors. A rule's `except Exception` lets it by."""

    def __init__(self, function: JointFunction, question: Any) -> None:
        self.function, self.question = function, question


_CALL: ContextVar[RuleCall | None] = ContextVar("rule_call")
_IS_IDLE = ContextVar("is_idle", default=False)


def run_together(calls: Mapping[str, RuleCall], rule: Callable[[RuleCall], Any]) -> dict[str, Any]:
    """Call a rule on each tensor, as often as it takes to answer its joint questions."""
    results: dict[str, Any] = {}
    while pending := [call for leaf, call in calls.items() if leaf not in results]:
        waiting: dict[str, tuple[JointFunction, Any]] = {}
        for call in pending:
            try:
                results[call.leaf] = call.run(partial(rule, call))
            except _Waiting as pause:
                waiting[call.leaf] = pause.function, pause.question
        functions = {function for function, _ in waiting.values()}
        if len(functions) > 1:
            raise UserError(
                f"{pending[0].stage} must call global_sum, loss_value and gradient_at in the same "
                "order for every tensor."
            )
        for function in functions:
            questions = {leaf: question for leaf, (_, question) in waiting.items()}
            for leaf, answer in function(questions, calls[next(iter(waiting))]).items():
                calls[leaf].answers.append(answer)
    return {leaf: results[leaf] for leaf in calls}


def jointly(function: JointFunction, question: Any, name: str = "") -> Any:
    """Pass a value from every tensor to `function`, and return this tensor's part of the result."""
    call = _current(name)

    def ask() -> Any:
        if call.is_trial:
            return function({call.leaf: question}, call)[call.leaf]
        raise _Waiting(function, question)

    return call.answer(ask)


def global_sum(x: Array) -> Any:
    """Inside a `stage` rule, return the sum of `x` over all tensors of the stage.

    So `np.sqrt(global_sum(update * update))` is the global norm.

    Args:
        x: This tensor's values, of any shape.
    """
    return jointly(_add_up, np.sum(x), "global_sum")


def loss_value() -> Any:
    """Inside a `stage` rule, return the loss on this batch, before the update."""
    return jointly(_read_loss, None, "loss_value")


def current_gradient() -> Array:
    """Inside a `stage` rule, return this tensor's gradient as it was before any stage changed it.

    After `gradient_at` it is that gradient, and inside `multi_steps` the mean gradient.
    """
    call = _current("current_gradient")
    return call.answer(lambda: call.context.gradients[call.leaf])


def gradient_at(point: Array) -> Array:
    """Inside a `stage` rule, return this tensor's gradient on the same batch at other parameters.

    All tensors of the stage move at once, so it costs one more forward and backward pass. That pass
    has the same dropout masks, and leaves the parameters and running statistics as they are.

    Args:
        point: The value of this tensor's parameter, in its shape.
    """
    return jointly(_differentiate, cast(point, _current("gradient_at").update), "gradient_at")


def random_normal(like: Array) -> Array:
    """Inside a `stage` rule, return standard normal random numbers.

    They depend on the run's seed, the update number and the tensor, so a resumed run repeats them.

    Args:
        like: An array whose shape the result gets.
    """
    return _draw(random.noise, like, _current("random_normal"))


def random_uniform(like: Array) -> Array:
    """Inside a `stage` rule, return uniform random numbers in [0, 1), seeded as `random_normal`.

    Args:
        like: An array whose shape the result gets.
    """
    return _draw(random.coarse_uniform, like, _current("random_uniform"))


def when(condition: Any, function: Callable[..., Any], *args: Any, otherwise: Any) -> Any:
    """Inside a `stage` rule, return `function(*args)` if a condition holds, else `otherwise`.

    Unlike with `np.where`, the work is only done when it is needed.

    Args:
        condition: A scalar boolean, such as `(state.count - 1) % 10 == 0`.
        function: A Python function, which gets actual arrays even in a fused stage. It cannot call
            `global_sum`, `random_normal` or the like.
        args: Its arguments. Pass every value that it needs, as it cannot read the rule's own.
        otherwise: What to return instead, usually the state's attribute that holds the last result.
            It is a tuple if the function returns one.
    """
    call, is_tuple = _current("when"), isinstance(otherwise, tuple)
    olds = otherwise if is_tuple else (otherwise,)
    if np.ndim(condition):
        raise UserError(
            f"{call.stage} gives optim.when a condition of shape {np.shape(condition)}. It takes "
            "one truth value; to choose element by element, use np.where."
        )
    if not callable(function):
        raise UserError(
            f"{call.stage} gives optim.when a value where a function belongs. Pass the function "
            "and then its arguments, as in optim.when(is_due, np.sign, update, otherwise=update)."
        )
    function = partial(_outside_rule, call.stage, function)
    if call.is_trial:
        return otherwise if all(map(np.ndim, olds)) else _first_result(call, function, args)

    def choose(holds: Any, *values: Any) -> Any:
        if holds and not _IS_IDLE.get():
            return function(*values[len(olds) :])
        return values[: len(olds)] if is_tuple else values[0]

    due = call.context.due
    holds = condition if due is True else np.logical_and(condition, due)
    sample = tuple(map(shaped_like, olds)) if is_tuple else shaped_like(otherwise)
    return call.answer(lambda: on_arrays_like(sample, choose, holds, *olds, *args))


@contextmanager
def without_occasional_work() -> Iterator[None]:
    """A block in which `when` never calls its function."""
    token = _IS_IDLE.set(True)
    try:
        yield
    finally:
        _IS_IDLE.reset(token)


def own_copy(value: Any) -> Any:
    """A copy for a rule, so that `state.mean *= 0.9` cannot reach the caller's arrays."""
    return value.copy() if hasattr(value, "copy") else value


def shaped_like(value: Any) -> Array:
    """A sample for `on_arrays_like`, which takes no memory."""
    return np.broadcast_to(0.0, np.shape(value))


def on_all_arrays(
    function: Callable[..., Any], given: list[Any], likes: list[Array]
) -> list[Array]:
    """`function(*given)` for arrays of several tensors. Each result is like one of `likes`."""
    results = on_arrays_like(tuple(map(shaped_like, likes)), function, *given)
    return [_belonging(result, like) for result, like in zip(results, likes, strict=True)]


def _belonging(result: Any, like: Array) -> Array:
    """A call's result as an array of the same tensor as `like`, in whose loops it is then read."""
    if isinstance(result, Symbol):
        result.owner, result.precision = like.owner, like.precision
    return cast(result, like)


def _current(name: str) -> RuleCall:
    if (call := _CALL.get(None)) is None:
        raise UserError(
            f"optim.{name} only works inside a rule that has @optim.stage, and not in a function "
            "that optim.when calls. Call it in the rule itself."
        )
    return call


def _outside_rule(stage: str, function: Callable[..., Any], *args: Any) -> Any:
    """Call the function of `when` as a fused stage must: on its arguments, and outside the rule."""
    token = _CALL.set(None)
    try:
        result = function(*args)
    finally:
        _CALL.reset(token)
    results = result if isinstance(result, tuple) else (result,)
    if any(isinstance(x, Symbol) for x in results):
        raise UserError(
            f"the function that {stage} gives optim.when reads the rule's own variables. Pass them "
            "as its arguments, as in optim.when(is_due, np.sign, update, otherwise=update)."
        )
    return result


def _first_result(call: RuleCall, function: Callable[..., Any], args: tuple[Any, ...]) -> Any:
    """What the function of `when` gives in a trial, from which a new slot takes its shape."""
    try:
        return on_arrays(function, *args)
    except (np.linalg.LinAlgError, ArithmeticError) as error:
        raise UserError(
            f"{call.stage} calls optim.when with a slot that has no shape yet, so its function was "
            f"tried on a gradient of zeros, and failed: {error}. Give the slot a first value, as "
            "in otherwise=state.initial('root', np.eye(len(update)))."
        ) from error


def _add_up(sums: dict[str, Any], call: RuleCall) -> dict[str, Any]:
    return dict.fromkeys(sums, sum(sums.values()))


def _read_loss(leaves: dict[str, None], call: RuleCall) -> dict[str, Any]:
    if call.is_trial:
        return dict.fromkeys(leaves, 1.0)
    if (read := call.context.loss) is None:
        raise UserError(f"{call.stage} needs the loss. Call update(..., value=loss).")
    if not isinstance(call.count, Symbol):
        return dict.fromkeys(leaves, read())
    # As an array of one element, the loss of a GPU can stay there.
    return dict.fromkeys(leaves, np.sum(on_arrays_like(np.zeros(1), lambda _: read(), call.count)))


def _differentiate(points: Leaves, call: RuleCall) -> Leaves:
    if call.is_trial:
        return {leaf: np.zeros_like(point) for leaf, point in points.items()}
    if (gradient := call.context.gradient_at) is None:
        raise UserError(
            f"{call.stage} needs a second gradient. Call update(grads, state, params, grad_fn=f), "
            "where f(params) gives the gradients."
        )

    def evaluate(*arrays: Array) -> tuple[Array, ...]:
        found = gradient(dict(zip(points, arrays, strict=True)))
        return tuple(found[leaf] for leaf in points)

    arrays = list(points.values())
    found = dict(zip(points, on_all_arrays(evaluate, arrays, arrays), strict=True))
    call.context.gradients.update(found)
    return found


def _draw(sampler: Callable[..., Array], like: Array, call: RuleCall) -> Array:
    if isinstance(like, tuple):
        raise UserError(f"{call.stage} asks for draws like {like}. Pass an array, not its shape.")
    context, shape, update = call.context, np.shape(like), call.update
    key = random.key(context.seed, f"stage/{call.leaf}", *context.place, call.asked)
    is_traced = isinstance(update, Symbol)
    xp = context.xp if is_traced else namespace(update)

    def draw(count: Any) -> Array:
        return sampler(random.subkey(key, count), shape, xp).astype(update.dtype)

    def work() -> Array:
        if not is_traced:
            return draw(call.count)
        # A single value is an array of one element too, which a GPU need not hand to the host.
        sample, count = np.broadcast_to(0.0, shape or 1), call.count
        if not isinstance(count, Symbol):
            return np.zeros_like(like)  # A trial on a large tensor.
        drawn = on_arrays_like(sample, draw, count)
        drawn.owner, drawn.precision = update.owner, update.precision
        return drawn if shape else np.sum(drawn)

    return call.answer(work)
