"""Overrides as `key=value` text, in which form studies store them and extend them."""

from collections.abc import Iterable


def key_and_text(line: str) -> tuple[str, str]:
    """Split an override into its key, without any leading `+`, and its unparsed value."""
    key, _, text = line.lstrip("+").partition("=")
    return key, text


def key_of(line: str) -> str:
    return key_and_text(line)[0]


def merged_lines(*commands: Iterable[str]) -> list[str]:
    """The overrides of several commands. For each key, the last one wins."""
    return list({key_of(line): line for lines in commands for line in lines}.values())
