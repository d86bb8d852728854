"""The exceptions of the toolkit, and the helpers of `wording` that phrase their messages."""

from collections.abc import Iterator
from contextlib import contextmanager

from toolkit.errors.wording import inert, listing, nearest, redacted, shortened, suggest

NO_WINDOWS = "Windows is not supported. Install the toolkit inside WSL, and run it there."


class UserError(ValueError):
    """The error for an invalid config, argument or input file. It is a `ValueError`.

    The command line prints its message without a traceback.

    Args:
        problem: What is wrong, and how to fix it.
        key: The config key or the argument at fault, such as `data.target`, if there is one. The
            message starts with it.
    """

    def __init__(self, problem: str, key: str = "") -> None:
        super().__init__(problem, key)
        self.problem = problem
        self.key = key

    def __str__(self) -> str:
        is_subject = self.problem.startswith(("is ", "has ", "must ", "would "))
        return f"{self.key}{':' * (not is_subject)} {self.problem}" if self.key else self.problem


class UnusedKeyError(UserError):
    """A setting that this run has no use for. Another trial of the same sweep may have one."""

    meant: str | None = None
    """The key that this one is probably a misspelling of."""


class UnknownKeyError(UnusedKeyError):
    """A key that is not among the settings of its section or component."""

    def __init__(self, key: str, hint: str = "", meant: str | None = None) -> None:
        hint = f"Did you mean '{meant}'?" if meant else hint
        super().__init__(f"there is no such setting. {hint}".strip(), key)
        self.args, self.meant = (key, hint, meant), meant


class NotWholeNumberError(UserError):
    """A wrong value for a setting that takes whole numbers."""


class SeveralValuesError(UserError):
    """A comma list or a range, where one value is expected."""


class DamagedFileError(UserError):
    """A stored file that is not as it was written."""

    def __init__(self, path: object, fault: str, fix: str = "") -> None:
        fix = fix or "Restore it from a copy, or train again."
        super().__init__(f"{path} is damaged: {fault}. {fix}")
        self.args, self.fault = (path, fault, fix), fault


class WrongGradientError(RuntimeError):
    """A gradient that `trainer.gradcheck_every` found to be wrong."""


class RankError(RuntimeError):
    """The failure of another process of the MPI job."""


class KernelWarning(UserWarning):
    """A kernel that cannot be cached, or that is wrong on this GPU or does not compile for it."""


class Stopped(KeyboardInterrupt):
    """A command's interruption by the signal `number`. Its message says how to resume."""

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
