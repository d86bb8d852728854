"""Jobs that add a bias and apply an activation, printed from the activation's own maths."""

import functools
from collections.abc import Callable
from typing import Any, NamedTuple

from toolkit.backend.compiler.formulas import FORMULAS
from toolkit.backend.compiler.statements import activation_inputs, assignments
from toolkit.backend.compiler.symbols import Symbol, in_order
from toolkit.backend.cpu.jobs import CompiledJob, generated

_SOURCE = """
def forward(xs, bias, ys, part, parts):
    period = len(bias)
    first, last = portion(-(-len(xs) // period), part, parts)
    for start in range(first * period, last * period, period):
        inputs, outputs = xs[start : start + period], ys[start:]
        # The compiler vectorises a loop over two arrays only where they are apart.
        in_place = address(xs) == address(ys)
        for j in range(len(inputs) if in_place else 0):
            z = outputs[j] + bias[j]
            {value}
            outputs[j] = result
        for j in range(0 if in_place else len(inputs)):
            z = inputs[j] + bias[j]
            {value}
            outputs[j] = result


def backward(dys, saved, bias, dzs, dbias, adds, part, parts):
    period = len(bias)
    first, last = portion(-(-len(dys) // period), part, parts)
    sums = dbias[part * period :]
    for j in range(0 if adds else period):
        sums[j] = 0
    for start in range(first * period, last * period, period):
        incoming, kept, outputs = dys[start : start + period], saved[start:], dzs[start:]
        passes = address(dys) == address(dzs)
        for j in range(len(incoming) if passes else 0):
            sums[j] += incoming[j]
        for j in range(0 if passes else len(incoming)):
            dy, y, z = incoming[j], kept[j], kept[j] + bias[j]
            {gradient}
            outputs[j] = result
            sums[j] += result


def gated_forward(us, ys, part, parts):
    first, last = portion(len(us), part, parts)
    for i in range(first, last):
        gates, values, outputs = us[i, 0], us[i, 1], ys[i]
        for j in range(len(gates)):
            z = gates[j]
            {value}
            outputs[j] = result * values[j]


def gated_backward(dys, us, dus, part, parts):
    first, last = portion(len(us), part, parts)
    for i in range(first, last):
        gates, values, incoming, dgates, dvalues = us[i, 0], us[i, 1], dys[i], dus[i, 0], dus[i, 1]
        for j in range(len(gates)):
            z, dout = gates[j], incoming[j]
            {value}
            y, dy = result, dout * values[j]
            {gradient}
            dgates[j], dvalues[j] = result, dout * y
"""


class ActivationJobs(NamedTuple):
    """An activation's jobs. The first two take flat arrays, along which the bias repeats.

    `forward` takes (x, bias, y), and y may be x. `backward` takes (dy, saved, bias, dx, dbias,
    adds), and writes or `adds` to each thread's part of dbias. `saved` is y if the gradient needs
    no more (`saves_output`), and else x. For the identity dx may be dy.

    The gated ones are for activation(u[:, 0])·u[:, 1]. They take (u, y) and (dy, u, du).
    """

    forward: CompiledJob
    backward: CompiledJob
    gated_forward: CompiledJob
    gated_backward: CompiledJob
    saves_output: bool


@functools.cache
def activation_jobs(
    value: Callable[[Any], Any], gradient: Callable[[Any, Any, Any], Any], dtype: Any
) -> ActivationJobs:
    """Trace an activation's `value` and `gradient`, and make their jobs for `dtype`."""
    z, y, dy = activation_inputs()
    result, dz = value(z), gradient(dy, z, y)
    saves_output = z not in set(in_order([dz]))
    dz = dz if saves_output else gradient(dy, z, result)
    source = _SOURCE.format(value=_lines(result), gradient=_lines(dz))
    jobs = {name: generated(source, name, dtype.name) for name in ActivationJobs._fields[:4]}
    return ActivationJobs(**jobs, saves_output=saves_output)


def _lines(result: Symbol) -> str:
    """Print the statements that leave a value in `result`, indented for the templates' loops."""
    return ("\n" + " " * 12).join(assignments(result, FORMULAS))
