"""Finding the command, and turning how it ends into an exit status."""

import os
import signal
import sys
from collections.abc import Sequence
from importlib import import_module
from types import FrameType

import toolkit
from toolkit.errors import UserError, suggest

COMMANDS = {
    "train": "One run; with -m, a grid sweep. This is the default command",
    "lr-find": "Learning-rate range test, with a suggested rate and a plot",
    "ui": "Open the MLflow dashboard",
}


class _Stopped(KeyboardInterrupt):
    """SIGTERM, which is handled as Ctrl-C is."""


def _stop(number: int, frame: FrameType | None) -> None:
    raise _Stopped


def main(argv: Sequence[str] | None = None) -> int:
    signal.signal(signal.SIGTERM, _stop)
    try:
        return _dispatch(list(sys.argv[1:] if argv is None else argv))
    except UserError as error:
        if os.environ.get("HYDRA_FULL_ERROR") == "1":
            sys.excepthook(type(error), error, error.__traceback__)
        print(f"error: {error}", file=sys.stderr)
        return 2
    except KeyboardInterrupt as stop:
        print("stopped", file=sys.stderr)
        return 128 + (signal.SIGTERM if isinstance(stop, _Stopped) else signal.SIGINT)
    except BrokenPipeError:
        # The reader, such as `head`, has gone. Python would complain again when it flushes.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return 128 + signal.SIGPIPE


def _dispatch(arguments: list[str]) -> int:
    if arguments == ["--version"]:
        print(f"toolkit {toolkit.__version__}")
        return 0
    command = "train"
    if arguments and "=" not in arguments[0] and not arguments[0].startswith(("-", "~", "+")):
        command = arguments.pop(0)
        if command not in COMMANDS:
            raise UserError(
                f"'{command}' is neither a command nor a key=value override. "
                f"{suggest(command, COMMANDS)}"
            )
    status: int = import_module(f"toolkit.cli.{command.replace('-', '_')}").main(arguments)
    return status
