"""Finding the command, and turning how it ends into an exit status."""

import errno
import io
import os
import re
import signal
import sys
from collections.abc import Sequence
from contextlib import nullcontext, suppress
from importlib import import_module
from types import FrameType

import toolkit
from toolkit.errors import Stopped, UserError, WrongGradientError, suggest
from toolkit.tracking.recovery import recovering

COMMANDS = {
    "train": "One run; with -m, a grid sweep. This is the default command",
    "tune": "Search intervals and choices for the best setting",
    "compare": "Tune the candidates of comma lists, confirm on fresh seeds, and give a verdict",
    "resume": "Finish a run, a sweep or a study that was stopped, or make a run longer",
    "replay": "Train a run again: identical, or the first step that differs and why",
    "eval": "Score a trained model, on its own test split or on other data",
    "predict": "Predictions for new examples, in their own labels and units",
    "export": "Write a trained model as ONNX",
    "generate": "Continue a prompt with a trained sequence model",
    "gradcheck": "Check the gradient of the model and the loss by complex step",
    "lr-find": "Learning-rate range test, with a suggested rate and a plot",
    "runs": "List, filter and sort runs, as a table, CSV or JSON",
    "report": "Rebuild the report of a sweep or a study",
    "sync": "Send MLflow what it lacks",
    "ui": "Open the MLflow dashboard",
}


_ONLY_ASKING = ("-h", "--help", "-sc", "--shell-completion", "-c", "--cfg", "-i", "--info")
_NO_SPACE = (errno.ENOSPC, errno.EDQUOT, errno.EFBIG)


def _stop(number: int, frame: FrameType | None) -> None:
    raise Stopped(number)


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
            print(f"stopped {stop}".strip(), file=sys.stderr)
        return 128 + (stop.number if isinstance(stop, Stopped) else signal.SIGINT)
    except BrokenPipeError:
        # The reader, such as `head`, has gone. Python would complain again when it flushes.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return 128 + signal.SIGPIPE
    except OSError as error:
        if error.errno not in _NO_SPACE:
            raise
        failure = f"cannot write {error.filename or 'to the disk'}: {error.strerror}."
        advice = ["What was saved before is whole. Make room.", *getattr(error, "__notes__", ())]
        print("error:", failure, *advice, file=sys.stderr)
        return 1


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
    # Completion and help answer at once, and `sync` corrects every status by itself.
    is_quiet = command == "sync" or any(word in _ONLY_ASKING for word in arguments)
    with nullcontext() if is_quiet else recovering():
        status: int = import_module(f"toolkit.cli.{command.replace('-', '_')}").main(arguments)
    return status
