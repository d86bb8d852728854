"""The public interface as lines of text. `make interface` adds the new ones to interface.txt.

Each line is a promise that stands alone, so an addition changes none that is there.
"""

import argparse
import inspect
import json
import re
from importlib import import_module
from pathlib import Path
from unittest import mock

from omegaconf import OmegaConf
from sklearn.base import BaseEstimator

from toolkit import nn
from toolkit.cli.main import COMMANDS
from toolkit.runner.sequential import LAYERS
from toolkit.runner.stages import STAGES

ROOT = Path(__file__).parents[2]
SNAPSHOT = Path(__file__).with_name("interface.txt")
MODULES = ["", ".data", ".estimators", ".losses", ".nn", ".nn.init", ".ops", ".optim", ".schedules"]
# Users are given these, and do not make them.
GIVEN = ("Dataset", "Result", "RunResult", "StudyResult", "TrainedModel", "Transform", "Slots")
# The manual has these words for other reasons.
PRIVATE = (
    "Dataset.class_counts",
    "Dataset.preparation",
    "Dataset.warnings",
    "Transform.parts",
    "Transform.name",
)


def signature_lines(name, function):
    """A new argument must have a default, and may not push another from its place."""
    parameters = [x for x in inspect.signature(function).parameters.values() if x.name != "self"]
    needed = [x for x in parameters if x.default is x.empty and not x.kind.name.startswith("VAR")]
    yield f"{name} needs ({', '.join(each.name for each in needed)})"
    for place, each in enumerate(parameters):
        where = {each.VAR_POSITIONAL: "*", each.VAR_KEYWORD: "**", each.KEYWORD_ONLY: "keyword"}
        default = getattr(each.default, "__name__", None) or repr(each.default)
        shown = each.name if each.default is each.empty else f"{each.name}={default}"
        yield f"{name} takes {where.get(each.kind, place)} {shown}"


def member_lines(name, kind, documented):
    fields = inspect.get_annotations(kind)
    inherited = dir(nn.Module) if issubclass(kind, nn.Module) and kind is not nn.Module else ()
    inherited = dir(BaseEstimator) if issubclass(kind, BaseEstimator) else inherited
    for member in {*dir(kind), *fields} - (set(inherited) - {"__call__"}):
        is_own = not any(hasattr(base, member) for base in (BaseException, type))
        is_public = is_own and member in documented and not f"{name}.{member}".endswith(PRIVATE)
        if is_public or (member == "__call__" and hasattr(kind, "init")):
            value = getattr(kind, member, None)
            if inspect.isfunction(value):
                yield from signature_lines(f"{name}.{member}", value)
            else:
                yield f"{name}.{member}"


def python_lines():
    manual = "".join(page.read_text() for page in (ROOT / "docs").glob("*.md"))
    documented = set(re.findall(r"[`.]([a-z]\w*)[`(]", manual))
    for module in (import_module(f"toolkit{each}") for each in MODULES):
        for short in module.__all__:
            name, value = f"python {module.__name__}.{short}", getattr(module, short)
            yield name
            if (inspect.isfunction(value) or inspect.isclass(value)) and short not in GIVEN:
                yield from signature_lines(name, value)
            if inspect.isclass(value):
                yield from member_lines(name, value, documented)


class Caught(BaseException):
    pass


def parser_of(command):
    def catch(parser, *args):
        raise Caught(parser)

    with mock.patch.object(argparse.ArgumentParser, "parse_known_intermixed_args", catch):
        try:
            import_module(f"toolkit.cli.{command.replace('-', '_')}").main([])
        except Caught as caught:
            return caught.args[0]
    raise AssertionError(f"toolkit {command} reads no flags")


def command_lines():
    for command in COMMANDS:
        actions = parser_of(command)._actions
        needed = [
            (x.option_strings or [x.dest])[-1] for x in actions if x.required and x.nargs != "*"
        ]
        yield f"command {command} needs ({', '.join(needed)})"
        for place, action in enumerate(each for each in actions if not each.option_strings):
            yield f"command {command} takes {place} {action.dest} {action.nargs or 1}"
        for action in actions:
            for flag in action.option_strings:
                default = "" if action.nargs == 0 else f"={action.default!r}"
                yield f"command {command} takes {flag}{default}"
                yield from (f"command {command} takes {flag} {x}" for x in action.choices or ())


def keys_in(values, prefix=""):
    for key, value in values.items():
        if isinstance(value, dict) and value:
            yield from keys_in(value, f"{prefix}{key}.")
        else:
            yield f"{prefix}{key}={json.dumps(value, ensure_ascii=False)}"


def config_lines():
    for file in (ROOT / "conf").rglob("*.yaml"):
        name = f"config {file.relative_to(ROOT / 'conf').with_suffix('')}"
        values = OmegaConf.to_container(OmegaConf.load(file))
        yield name
        yield from (f"{name} uses {json.dumps(each)}" for each in values.pop("defaults", ()))
        yield from (f"{name} {key}" for key in keys_in(values))
    for file in (ROOT / "experiments").rglob("*.yaml"):
        yield f"config experiment/{file.relative_to(ROOT / 'experiments').with_suffix('')}"
    yield from (f"config stage {name}" for name in STAGES)
    yield from (f"config layer {name}" for name in LAYERS)


def current():
    return {*python_lines(), *command_lines(), *config_lines()}


def promised():
    return set(SNAPSHOT.read_text().splitlines())


if __name__ == "__main__":
    SNAPSHOT.write_text("".join(f"{line}\n" for line in sorted(promised() | current())))
