"""Parsing a command's flags. A mistake raises `UserError`, as a mistake in the config does."""

import argparse
import difflib
from collections.abc import Sequence

from toolkit.cli.commands import run_command
from toolkit.errors import UserError

_ONLY_THE_PARSER: list[str] = []


class _Built(BaseException):
    """The exception by which `parser_of` stops a command as soon as it has built its parser."""


class _Formatter(argparse.HelpFormatter):
    """A help formatter that keeps examples and indented lines whole, so that they can be pasted."""

    def _fill_text(self, text: str, width: int, indent: str) -> str:
        fill = super()._fill_text
        return "\n".join(
            line if line.startswith(("Example", "  ")) else fill(line, width, indent)
            for line in text.splitlines()
        )


def parser_of(command: str) -> argparse.ArgumentParser:
    """The parser of a command, without running the command."""
    try:
        run_command(command, _ONLY_THE_PARSER)
    except _Built as built:
        parser: argparse.ArgumentParser = built.args[0]
    return parser


class Parser(argparse.ArgumentParser):
    """The parser of one command."""

    def __init__(self, command: str, description: str, epilog: str | None = None) -> None:
        super().__init__(f"toolkit {command}", description=description, epilog=epilog)

    def switch(self, flag: str, text: str) -> None:
        """Add a flag that takes no value, with `text` as its help."""
        self.add_argument(flag, action="store_true", help=text)

    def number(self, flag: str, default: float, text: str) -> None:
        """Add a flag that takes a number of the default's type."""
        text = f"{text}; default: {default:g}"
        self.add_argument(flag, type=type(default), default=default, help=text)

    def words(self, text: str, form: str = "key=value", name: str = "overrides") -> None:
        """Accept any number of positional arguments, which the help shows as `form`."""
        self.add_argument(name, nargs="*", metavar=form, default=[], help=text)

    def composing(self) -> None:
        """Add the flags of a command that composes a config."""
        self.add_argument(
            "-cd", "--config-dir", metavar="DIR", help="another folder of config files"
        )
        add_trust_flag(self)


def add_trust_flag(parser: argparse.ArgumentParser) -> None:
    """Add --trust-code to a command that composes a config."""
    parser.add_argument(
        "--trust-code",
        action="store_true",
        help="if the experiment is a stored run, also use its hydra.callbacks and env_set",
    )


def parse_flags(parser: argparse.ArgumentParser, arguments: Sequence[str]) -> argparse.Namespace:
    """Parse a command's arguments. Flags may stand anywhere among the overrides."""

    def refuse(message: str) -> None:
        raise UserError(f"{message}. See {parser.prog} --help.")

    if arguments is _ONLY_THE_PARSER:
        raise _Built(parser)
    vars(parser)["error"], parser.formatter_class = refuse, _Formatter
    # Giving the usage spares argparse from working it out, for which Hydra scans its plugins.
    parser.usage = parser.usage or parser.format_usage().removeprefix("usage: ")
    flags, unknown = parser.parse_known_intermixed_args(arguments)
    if unknown:
        flag = unknown[0].partition("=")[0]
        known = [name for action in parser._actions for name in action.option_strings]
        if close := difflib.get_close_matches(flag, known, n=1, cutoff=0.75):
            hint = f"Did you mean '{close[0]}'?"
        elif "." in flag:
            hint = f"Settings take no dashes: {unknown[0].lstrip('-')}"
        else:
            hint = f"A setting is key=value, without dashes. See {parser.prog} --help."
        raise UserError(f"there is no flag {flag}. {hint}")
    return flags
