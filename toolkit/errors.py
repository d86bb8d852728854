"""Mistakes that the user can mend, and the wording that helps to mend them."""

import difflib
import re
from collections.abc import Iterable, Iterator
from contextlib import contextmanager


class UserError(ValueError):
    """Bad config or input. `key` names the setting or the argument at fault, if there is one."""

    def __init__(self, problem: str, key: str = "") -> None:
        super().__init__(problem, key)
        self.problem = problem
        self.key = key

    def __str__(self) -> str:
        is_subject = self.problem.startswith(("is ", "has ", "must ", "would "))
        return f"{self.key}{':' * (not is_subject)} {self.problem}" if self.key else self.problem


class UnknownKeyError(UserError):
    """A setting that this run has no use for. Another trial of the same sweep may have one."""


class DamagedFileError(UserError):
    """A stored file that is not as it was written."""

    def __init__(self, path: object, fault: str) -> None:
        super().__init__(f"{path} is damaged: {fault}. Restore it from a copy, or train again.")
        self.args, self.fault = (path, fault), fault


class WrongGradientError(RuntimeError):
    """The check during training has failed."""


class RankError(RuntimeError):
    """Another process of the MPI job has failed."""


class Stopped(KeyboardInterrupt):
    """By the signal `number`. Its text says how to go on."""

    def __init__(self, number: int, advice: str = "") -> None:
        super().__init__(advice)
        self.number = number


@contextmanager
def under(section: str) -> Iterator[None]:
    """Report mistakes inside the block as keys of `section`: `delta` becomes `loss.delta`."""
    try:
        yield
    except UserError as error:
        error.key = ".".join(part for part in (section, error.key) if part)
        raise


def nearest(word: object, options: Iterable[object]) -> str | None:
    """The option that `word` is most likely a slip for."""
    by_folded = {str(option).casefold(): str(option) for option in options}
    folded = str(word).casefold()
    close = difflib.get_close_matches(folded, by_folded, n=1)
    containing = [option for option in by_folded if len(folded) > 2 and folded in option]
    swapped = [option for option in by_folded if sorted(option) == sorted(folded)]
    return next((by_folded[option] for option in close + containing + swapped), None)


def listing(items: Iterable[object], limit: int = 30) -> str:
    """Items joined by commas, cut short when they would flood a message."""
    names = [str(item) for item in items]
    rest = f" and {len(names) - limit} more" if len(names) > limit else ""
    return ", ".join(names[:limit]) + rest


def shortened(text: str, limit: int) -> str:
    return text if len(text) <= limit else f"{text[: limit - 1]}…"


def inert(text: str) -> str:
    """Without the control characters that a terminal would obey. Line ends and tabs stay."""
    return re.sub(r"[\x00-\x08\x0b-\x1f\x7f-\x9f]", "\ufffd", text)


def suggest(word: object, options: Iterable[object]) -> str:
    """A sentence with the nearest option, or with all of them when none is near."""
    options = list(options)
    if match := nearest(word, options):
        return f"Did you mean '{match}'?"
    return f"Choose from: {listing(options)}." if options else "There are none to choose from."
