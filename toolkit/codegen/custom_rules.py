"""A user's own update rule as optax code: its source, with `jax.numpy` in place of NumPy."""

import ast
import inspect
import symtable
import textwrap
from collections.abc import Iterator, Mapping
from types import FunctionType, ModuleType
from typing import Any

import numpy as np

from toolkit import optim
from toolkit.build.sections.stages import StageConfig
from toolkit.codegen.module import ModuleWriter, call, refusal
from toolkit.optim.rules import Stage

FUTURE = "from __future__ import annotations"
"""This keeps a rule's annotations, which may name the toolkit's types, from being evaluated."""

_ADAPTER = '''\
"""Make a transformation from a rule for one tensor. Any setting may be a schedule."""

class State:
    def __init__(self, count, slots, starts):
        vars(self).update(slots, count=count, _starts=starts)

    def __getattr__(self, name):
        return self.initial(name, 0.0)

    def initial(self, name, value):
        self._starts.setdefault(name, value)
        return vars(self).setdefault(name, jnp.asarray(value))

def apply(update, param, step, slots, starts):
    values = {key: x(step) if callable(x) else x for key, x in settings.items()}
    state = State(jnp.asarray(step + 1, float), slots, starts)
    update = jnp.full_like(update, rule(update, param, state, **values))
    return update, {key: x for key, x in vars(state).items() if key not in ("count", "_starts")}

def start(param):
    """Try the rule until its slots' shapes settle, since one may be filled from another."""
    slots, starts = {}, {}
    while True:
        before, found = slots, apply(jnp.zeros_like(param), param, 0, slots, starts)[1]
        shapes = {key: jnp.shape(x) for key, x in found.items()}
        slots = {key: jnp.full(shapes[key], starts.get(key, 0), param.dtype) for key in found}
        if shapes == {key: x.shape for key, x in before.items()}:
            return slots

def init(params):
    return jnp.zeros((), jnp.int32), [start(param) for param in jax.tree.leaves(params)]

def update(updates, state, params):
    (step, old), (leaves, tree) = state, jax.tree.flatten(updates)
    tensors = zip(leaves, tree.flatten_up_to(params), old)
    results = [apply(x, param, step, slots, {}) for x, param, slots in tensors]
    slots = jax.tree.map(jnp.full_like, old, [each for _, each in results])
    return tree.unflatten([each for each, _ in results]), (step + 1, slots)

return optax.GradientTransformation(init, update)'''


def custom_transform(module: ModuleWriter, stage: StageConfig, settings: Mapping[str, str]) -> str:
    """The code that makes a custom stage, given the code for each of its settings."""
    if inspect.signature(stage.spec.make).return_annotation is not Stage or stage.spec.wraps:
        raise refusal("optax", stage, "it is not a single rule under @optim.stage")
    if not all(name.isidentifier() for name in settings):
        raise refusal("optax", stage, "the name of one of its settings is no Python name")
    rule = inspect.unwrap(stage.spec.make)
    definitions: dict[str, str] = {}
    _define(rule, stage, definitions)
    summary = '"""Your own rule, with JAX in place of NumPy."""'
    body = "\n\n".join([*definitions.values(), f"return {rule.__name__}"])
    own = module.function(f"rule_{stage.name}", "", summary, body)
    adapter = module.function("from_rule", "rule, /, **settings", _ADAPTER)
    return call(adapter, f"{own}()", *(f"{name}={code}" for name, code in settings.items()))


def _define(function: Any, stage: StageConfig, definitions: dict[str, str]) -> None:
    """Add a function's source to `definitions`, after those of the global names that it uses."""
    try:
        lines = textwrap.dedent(inspect.getsource(function)).splitlines()
    except OSError as error:
        raise refusal("optax", stage, f"the source of {function.__name__} is in no file") from error
    if function.__closure__:
        raise refusal("optax", stage, f"{function.__name__} is defined inside another function")
    source = "\n".join(lines[ast.parse("\n".join(lines)).body[0].lineno - 1 :])  # No decorators.
    definitions[function.__name__] = ""  # It may call itself.
    names = set(_global_names(symtable.symtable(f"{FUTURE}\n{source}", "rule", "exec")))
    for name in sorted(names & function.__globals__.keys() - definitions.keys()):
        value = function.__globals__[name]
        is_helper = isinstance(value, FunctionType) and value.__globals__ is function.__globals__
        if is_helper and value.__name__ == name:
            _define(value, stage, definitions)
        else:
            definitions[name] = _binding(name, value, stage)
    del definitions[function.__name__]
    definitions[function.__name__] = source


def _global_names(table: symtable.SymbolTable) -> Iterator[str]:
    yield from (x.get_name() for x in table.get_symbols() if x.is_global() and x.is_referenced())
    for child in table.get_children():
        yield from _global_names(child)


def _binding(name: str, value: Any, stage: StageConfig) -> str:
    """The statement that gives a global name its value without the toolkit."""
    if isinstance(value, ModuleType) and value.__name__ in ("numpy", "numpy.linalg", "math"):
        return f"import {value.__name__.replace('numpy', 'jax.numpy')} as {name}"
    if getattr(np, name, None) is value is not None:
        return f"from jax.numpy import {name}"
    if value is optim or getattr(optim, name, None) is value is not None:
        raise refusal("optax", stage, "it calls a function of toolkit.optim, which optax lacks")
    try:
        ast.literal_eval(repr(value))
    except (ValueError, SyntaxError) as error:
        raise refusal("optax", stage, f"{name} is not NumPy, a function or a constant") from error
    return f"{name} = {value!r}"
