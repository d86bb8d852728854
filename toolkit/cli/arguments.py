"""Flags, with mistakes reported as all others are."""

import argparse
import difflib
from collections.abc import Sequence

from toolkit.errors import UserError


def parse_flags(parser: argparse.ArgumentParser, arguments: Sequence[str]) -> argparse.Namespace:
    """Flags may stand anywhere among the overrides."""

    def refuse(message: str) -> None:
        raise UserError(f"{message}. See {parser.prog} --help.")

    vars(parser)["error"] = refuse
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
