"""The module that is being written: its functions, and the refusal of a stage."""

import re
import textwrap
from collections.abc import Collection, Sequence

from toolkit.build.sections.chain import Group
from toolkit.build.sections.patterns import Selector
from toolkit.build.sections.stages import StageConfig
from toolkit.errors import UserError

_WIDTH = 88
_NAMES = "Some functions below list the names of the run's parameters. Replace them with your own."


class ModuleWriter:
    """The functions of a generated module. Names from the user's config go in as literals only."""

    def __init__(self, selector: Selector) -> None:
        self.selector = selector
        self._functions: dict[tuple[str, str], str] = {}
        self._lists_names = False

    def function(self, wanted: str, arguments: str, *body: str) -> str:
        """Add a function, unless there is one with this body, and give its name."""
        key = arguments, "\n".join(body)
        if key not in self._functions:
            base = re.sub(r"[^A-Za-z0-9]+", "_", wanted).strip("_")
            names = (base + f"_{k}" * (k > 1) for k in range(1, len(self._functions) + 2))
            self._functions[key] = next(x for x in names if x not in self._functions.values())
        return self._functions[key]

    def predicate(self, wanted: str, chosen: Collection[str]) -> str:
        """Add a function of a parameter's name and array that picks these, and give its name.

        It tests `ndim` where it can, so that it also suits a model with other names.
        """
        every = self.selector.parameters
        vectors = [name for name, each in every.items() if each.ndim < 2]
        picked, left = [x for x in every if x in chosen], [x for x in every if x not in chosen]
        if vectors and set(vectors) <= set(picked):
            more = [name for name in picked if name not in vectors]
            test = "p.ndim < 2" + (f" or name in {_literal(more)}" if more else "")
        elif vectors and set(vectors) <= set(left) and len(left) - len(vectors) < len(picked):
            less = [name for name in left if name not in vectors]
            test = "p.ndim >= 2" + (f" and name not in {_literal(less)}" if less else "")
        else:
            test = f"name in {_literal(picked)}"
        self._lists_names |= "name" in test
        return self.function(wanted, "name, p", f"return {test}")

    def mask(self, stage: StageConfig) -> str | None:
        """The predicate of a stage's mask, unless it touches every parameter."""
        chosen = (
            self.selector.parameters if stage.mask is None else self.selector.select(stage.mask)
        )
        is_all = len(chosen) == len(self.selector.parameters)
        return None if is_all else self.predicate(f"gets_{stage.name}", chosen)

    def source(self, docstring: Sequence[str], imports: str) -> str:
        docstring = [*docstring, *[_NAMES] * self._lists_names]
        paragraphs = [x if "\n" in x else textwrap.fill(x, _WIDTH) for x in docstring]
        functions = [
            f"def {name}({arguments}):\n{indented(body)}\n"
            for (arguments, body), name in self._functions.items()
        ]
        head = '"""{}\n"""\n\n{}\n'.format("\n\n".join(paragraphs), imports)
        return "\n\n".join([head, *functions])


def call(name: str, *arguments: str) -> str:
    """A call, on one line if it is short and else with a line for each argument."""
    line = f"{name}({', '.join(arguments)})"
    if len(line) <= _WIDTH - 8 and "\n" not in line:
        return line
    return f"{name}({listed(arguments)})"


def listed(items: Sequence[str]) -> str:
    """Format items one to a line, to stand between brackets."""
    return "\n" + "".join(f"{indented(item)},\n" for item in items)


def keywords(**values: object) -> list[str]:
    return [f"{name}={value!r}" for name, value in values.items()]


def indented(text: str) -> str:
    return textwrap.indent(text, "    ")


def refusal(library: str, stage: StageConfig, reason: str = "") -> UserError:
    """The error for a stage that a library cannot express."""
    usual = "your own rules go to optax only" if stage.target else f"{library} has no such stage"
    return UserError(
        f"the stage {stage.name} cannot be exported to {library}, since {reason or usual}. Export "
        "a run whose chain does without it."
    )


def shared_average(library: str, groups: Sequence[Group]) -> float | None:
    """The decay of the `ema` that ends every chain, if any has one. Others are refused."""
    stages = [stage for group in groups for stage in group.stages if stage.name == "ema"]
    if not stages:
        return None
    is_last = [group.stages[-1] for group in groups] == stages
    is_plain = all(x == stages[0] and x.mask is None and not x.schedules for x in stages)
    is_wrapped = any(x.spec.wraps and x.name != "gradient_stats" for g in groups for x in g.stages)
    if not is_last or not is_plain or is_wrapped:
        raise refusal(library, stages[0], "it is not one plain average that ends every chain")
    return float(stages[0].settings["decay"])


def _literal(names: Sequence[str]) -> str:
    line = f"{{{', '.join(map(repr, names))}}}"
    return line if len(line) <= _WIDTH // 2 else f"{{{listed([*map(repr, names)])}}}"
