"""Kernels that add a bias and apply an activation, printed from the activation's own maths."""

import functools
from collections.abc import Callable
from typing import Any, NamedTuple

from toolkit.backend import jit
from toolkit.backend.formulas import FORMULAS
from toolkit.backend.kernels.team import ELEMENTS_PER_THREAD
from toolkit.backend.symbols import Symbol, in_order

_SOURCE = """
@kernel
def forward(zs, bias, ys):
    for i in range(zs.shape[0]):
        for j in range(zs.shape[1]):
            z = zs[i, j] + bias[j]
            {value}


@kernel
def backward(dys, saved, dzs, dbias):
    dbias[:] = 0
    for i in range(dys.shape[0]):
        for j in range(dys.shape[1]):
            dy = dys[i, j]
            z = y = saved[i, j]
            {gradient}
            dzs[i, j] = result
            dbias[j] += result
"""
_GATED_SOURCE = """
@job
def forward_part(us, ys, part, parts):
    first, last = portion(len(us), part, parts)
    for i in range(np.uint64(first), np.uint64(last)):
        for j in range(us.shape[2]):
            z = us[i, 0, j]
            {value}
            ys[i, j] = result * us[i, 1, j]


@job
def backward_part(dys, us, dus, part, parts):
    first, last = portion(len(us), part, parts)
    for i in range(np.uint64(first), np.uint64(last)):
        for j in range(us.shape[2]):
            z = us[i, 0, j]
            {value}
            y, dy = result, dys[i, j] * us[i, 1, j]
            {gradient}
            dus[i, 0, j] = result
        # One loop that wrote both halves would not vectorise: they might overlap.
        for j in range(us.shape[2]):
            z = us[i, 0, j]
            {value}
            dus[i, 1, j] = dys[i, j] * result


@kernel
def forward(board, us, ys):
    share(board, us.size // {grain}, forward_part((us, ys)))


@kernel
def backward(board, dys, us, dus):
    share(board, us.size // {grain}, backward_part((dys, us, dus)))
"""
_NEXT_LINE = "\n" + " " * 12


class ActivationKernels(NamedTuple):
    """`forward(z, bias, y)` and `backward(dy, z, dz, dbias)` on matrices.

    Forward leaves in z what backward needs. If `in_place`, that is the result and y is unused.
    """

    forward: Callable[..., None]
    backward: Callable[..., None]
    in_place: bool


@functools.cache
def compile_activation(
    value: Callable[[Any], Any], gradient: Callable[[Any, Any, Any], Any], dtype: Any
) -> ActivationKernels:
    z, y, dy = _inputs()
    result, dz = value(z), gradient(dy, z, y)
    in_place = z not in set(in_order([dz], lambda node: False))
    if in_place:
        stores = ["zs[i, j] = result"]
    else:
        dz = gradient(dy, z, result)
        stores = ["zs[i, j] = z", "ys[i, j] = result"]
    source = _SOURCE.format(
        value=_NEXT_LINE.join(_lines(result) + stores), gradient=_NEXT_LINE.join(_lines(dz))
    )
    module = jit.load(source, dtype.name)
    return ActivationKernels(module.forward, module.backward, in_place)


@functools.cache
def compile_gated(
    value: Callable[[Any], Any], gradient: Callable[[Any, Any, Any], Any], dtype: Any
) -> tuple[Callable[..., None], Callable[..., None]]:
    """`forward(board, u, y)` and `backward(board, dy, u, du)`, for u [rows, gate and value, F]."""
    z, y, dy = _inputs()
    lines = {"value": _lines(value(z)), "gradient": _lines(gradient(dy, z, y))}
    bodies = {name: _NEXT_LINE.join(each) for name, each in lines.items()}
    module = jit.load(_GATED_SOURCE.format(grain=ELEMENTS_PER_THREAD, **bodies), dtype.name)
    return module.forward, module.backward


def _inputs() -> list[Symbol]:
    return [Symbol("input", dims=(1,), payload=name) for name in ("z", "y", "dy")]


def _lines(result: Symbol) -> list[str]:
    names: dict[Symbol, str] = {}
    lines: list[str] = []
    for node in in_order([result], lambda node: False):
        if node.op == "input":
            names[node] = node.payload
        elif node.op == "constant":
            names[node] = f"real({node.payload!r})"
        else:
            names[node] = f"t{len(lines)}"
            formula = FORMULAS[node.op].format(*(names[arg] for arg in node.args))
            lines.append(f"{names[node]} = {formula}")
    return [*lines, f"result = {names[result]}"]
