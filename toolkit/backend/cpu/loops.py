"""The source of a traced update's jobs: a loop over tensors, and the arithmetic on its numbers."""

from collections.abc import Sequence

from toolkit.backend.compiler.formulas import FORMULAS
from toolkit.backend.compiler.layout import LoopLayout

_LOOP = """
@on_separate_arrays
def loop(n, {operands}):
    {before}
    for i in range(n):
        {body}
    return ({totals} 0)


def work({buffers}, rows, numbers, sums, part, parts):
    first, last = portion(len(rows), part, parts)
    for row in rows[first:last]:
        totals = loop(row[0], {arguments})
        {after}
"""

OPERATIONS = ["sum", "look_up", *FORMULAS]
"""What an instruction on numbers can do, by its number."""

# An interpreter, so that no chain, model or schedule needs code of its own for its numbers.
ON_NUMBERS = """
def work(code, numbers, sums, windows, part, parts):
    for row in code:
        operation, result = row[0], 0.0
        if operation == 0:
            for k in range(row[2], row[3]):
                result += sums[k]
        elif operation == 1:
            window = windows[row[3]]
            result = window[1 + int(numbers[row[2]] - window[0])]
        else:
            x, y, z = numbers[row[2]], numbers[row[3]], numbers[row[4]]
            {cases}
        numbers[row[1]] = result
""".format(
    cases=f"\n{' ' * 12}el".join(
        f"if operation == {OPERATIONS.index(name)}: result = {formula.format(*'xyz')}"
        for name, formula in FORMULAS.items()
    )
)
"""Runs rows of (operation, the index of the result, three operands). A window is a schedule's first
count, and then its values from that count on."""


def loop_source(layout: LoopLayout, buffers: Sequence[str]) -> str:
    """Print the Numba source that runs the rows of one loop's table."""
    arrays, names, loop = layout.arrays, layout.names, layout.loop
    column = iter(range(1, layout.columns))
    arguments = [f"{place.buffer}[row[{next(column)}]:]" for place in arrays]
    arguments += [f"real(numbers[row[{next(column)}]])" for _ in layout.numbers]
    body = [f"{names[node]} = {arrays[place]}[i]" for node, place in layout.loads.items()]
    body += layout.assignments(FORMULAS)
    for place, node in loop.writes:
        value = names[node]
        if place.buffer == "state":
            # Moments of idle weights decay into subnormals, on which arithmetic is very slow.
            value = f"real(0) if abs({value}) < TINY else {value}"
        body.append(f"{arrays[place]}[i] = {value}")
    sums = range(len(loop.sums))
    body += [f"s{k} = accumulate(s{k}, {names[loop.sums[k].args[0]]})" for k in sums]
    return _LOOP.format(
        buffers=", ".join(buffers),
        operands=", ".join([*arrays.values(), *(names[node] for node in layout.numbers)]),
        arguments=", ".join(arguments),
        before="\n    ".join(f"s{k} = real(0)" for k in sums),
        body="\n        ".join(body),
        totals="".join(f"s{k}, " for k in sums),
        after="\n        ".join(f"sums[row[{next(column)}]] = totals[{k}]" for k in sums),
    )
