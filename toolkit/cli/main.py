"""Finding the command, and turning how it ends into an exit status."""

import io
import os
import re
import signal
import sys
from collections.abc import Sequence
from contextlib import suppress
from importlib import import_module
from types import FrameType

import toolkit
from toolkit.errors import UserError, WrongGradientError, suggest

COMMANDS = {
    "train": "One run; with -m, a grid sweep. This is the default command",
    "generate": "Continue a prompt with a trained sequence model",
    "gradcheck": "Check the gradient of the model and the loss by complex step",
    "lr-find": "Learning-rate range test, with a suggested rate and a plot",
    "ui": "Open the MLflow dashboard",
}


class _Stopped(KeyboardInterrupt):
    """Another signal that is handled as Ctrl-C is. Its argument is the signal's number."""


def _stop(number: int, frame: FrameType | None) -> None:
    raise _Stopped(number)


def main(argv: Sequence[str] | None = None) -> int:
    for number in (signal.SIGTERM, signal.SIGHUP):
        if signal.getsignal(number) != signal.SIG_IGN:  # As under nohup.
            signal.signal(number, _stop)
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="replace")  # The locale may lack arrows, or the data's text.
    try:
        return _dispatch(list(sys.argv[1:] if argv is None else argv))
    except UserError as error:
        if os.environ.get("HYDRA_FULL_ERROR") == "1":
            sys.excepthook(type(error), error, error.__traceback__)
        print(f"error: {error}", file=sys.stderr)
        return 2
    except WrongGradientError as error:
        print(f"error: {error}", file=sys.stderr)
        return 1
    except KeyboardInterrupt as stop:
        with suppress(OSError):  # After a hangup there is no terminal to print to.
            print("stopped", file=sys.stderr)
        return 128 + int(stop.args[0] if isinstance(stop, _Stopped) else signal.SIGINT)
    except BrokenPipeError:
        # The reader, such as `head`, has gone. Python would complain again when it flushes.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return 128 + signal.SIGPIPE


def _dispatch(arguments: list[str]) -> int:
    if arguments == ["--version"]:
        print(f"toolkit {toolkit.__version__}")
        return 0
    command = "train"
    if arguments == ["help"]:
        arguments = ["--help"]
    if arguments and re.fullmatch(r"\w[\w-]*", arguments[0]):
        command = arguments.pop(0)
        if command not in COMMANDS:
            raise UserError(
                f"'{command}' is neither a command nor a key=value override. "
                f"{suggest(command, COMMANDS)}"
            )
    status: int = import_module(f"toolkit.cli.{command.replace('-', '_')}").main(arguments)
    return status
