"""Printing traced maths as CUDA source."""

import functools
from collections.abc import Callable, Sequence
from typing import Any

from toolkit.backend.compiler.formulas import FORMULAS
from toolkit.backend.compiler.layout import LoopLayout
from toolkit.backend.compiler.statements import activation_inputs, assignments
from toolkit.backend.compiler.symbols import Symbol
from toolkit.backend.cuda.launching import Kernels, source_in

IN_C = FORMULAS | {
    "power": "pow({0}, {1})",
    "remainder": "floor_remainder({0}, {1})",
    "floor_divide": "floor_quotient({0}, {1})",
    "absolute": "fabs({0})",
    **{name: name + "({0})" for name in ("sqrt", "log", "log1p", "expm1")},
    "maximum": "{0} > {1} || {0} != {0} ? {0} : {1}",
    "minimum": "{0} < {1} || {0} != {0} ? {0} : {1}",
    "sign": "{0} > 0 ? real(1) : {0} < 0 ? real(-1) : fabs({0})",
    "where": "{0} != 0 ? {1} : {2}",
    "isfinite": "real(fabs({0}) < INF)",
}
"""`FORMULAS` in C++. Those that are not replaced here read the same in Python and in C++."""

_LOOP = """{{
        {before}
        BLOCK_STRIDE(i, row[0]) {{
            {body}
        }}
        {after}
    }}"""
_NUMBERS = """
__device__ void work_out(double* d) {{
    typedef double real;
    {statements}
}}
"""
_NUMBERS_ALONE = """
KERNEL run(double* d, const int64* halted) {
    if (!*halted) work_out(d);
}
"""
_PASS = """
KERNEL run({buffers}, const int64* rows, double* d, double* parts, const int64* firsts,
           int64 sums, int64 first_sum, const int64* halted) {{
    if (*halted) return;
    const int64* row = rows + blockIdx.x * (int64){columns} + 1;
    {loops}
    if (!{has_ending} || !is_last_block(0, gridDim.x)) return;
    for (int64 k = threadIdx.x / WARP; k < sums; k += blockDim.x / WARP) {{
        double total = 0;
#pragma unroll 8
        for (int64 j = firsts[k] + threadIdx.x % WARP; j < firsts[k + 1]; j += WARP) {{
            total += __ldcg(parts + j);
        }}
        total = warp_reduce<false>(total);
        if (threadIdx.x % WARP == 0) d[first_sum + k] = total;
    }}
    __syncthreads();
    if (threadIdx.x == 0) work_out(d);
}}
"""
_ACTIVATION = """
__device__ inline real value(real z) {{
    {value}return result;
}}

__device__ inline real gradient(real dy, real z, real y) {{
    {gradient}return result;
}}
"""


def loop_source(layout: LoopLayout) -> str:
    """Print one loop of an optimizer's pass, for the block whose `row` of the table it is."""
    arrays, names, loop = layout.arrays, layout.names, layout.loop
    column = (f"row[{k}]" for k in range(1, layout.columns))
    before = [f"real* {name} = {place.buffer} + {next(column)};" for place, name in arrays.items()]
    before += [f"const real {names[node]} = d[{next(column)}];" for node in layout.numbers]
    body = [f"const real {names[node]} = {arrays[at]}[i];" for node, at in layout.loads.items()]
    body += [f"const real {line};" for line in layout.assignments(IN_C)]
    body += [f"{arrays[place]}[i] = {names[node]};" for place, node in loop.writes]
    after = []
    for k, total in enumerate(loop.sums):
        before.append(f"real s{k} = 0;")
        body.append(f"s{k} += {names[total.args[0]]};")
        after.append(f"s{k} = block_reduce<false>(s{k});")
        after.append(f"if (threadIdx.x == 0) parts[{next(column)}] = s{k};")
    return _LOOP.format(
        before="\n        ".join(before),
        body="\n            ".join(body),
        after="\n        ".join(after),
    )


def numbers_source(statements: Sequence[str]) -> str:
    """Print a kernel of one thread, which runs statements on the table of numbers `d`."""
    return _NUMBERS.format(statements="\n    ".join(statements)) + _NUMBERS_ALONE


def pass_source(
    loops: Sequence[str], buffers: Sequence[str], columns: int, sums: bool, ending: Sequence[str]
) -> str:
    """Print an optimizer's pass as one kernel. A row of its table starts with its loop's number.

    The last block to finish adds up any `sums`, and then runs the statements of the `ending`.
    """
    return _NUMBERS.format(statements="\n    ".join(ending)) + _PASS.format(
        buffers=", ".join(f"real* {name}" for name in buffers),
        columns=columns,
        loops=" else ".join(f"if (row[-1] == {k}) {loop}" for k, loop in enumerate(loops)),
        has_ending=int(sums or bool(ending)),
    )


@functools.cache
def activation_kernels(
    value: Callable[[Any], Any],
    gradient: Callable[[Any, Any, Any], Any],
    dtype: Any,
    dropped: int = 0,
) -> Kernels:
    """Trace an activation's `value` and `gradient` into the kernels of activations.cu.

    The factors of a product there lose their `dropped` last bits.
    """
    z, y, dy = activation_inputs()
    bodies = {"value": _body(value(z)), "gradient": _body(gradient(dy, z, y))}
    source = _ACTIVATION.format(**bodies) + source_in("activations.cu")
    return Kernels(source, dtype, DROPPED=dropped)


def _body(result: Symbol) -> str:
    """Print the statements that leave a value in the variable `result`."""
    return "".join(f"const real {line};\n    " for line in assignments(result, IN_C))
