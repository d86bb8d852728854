"""Finding the command, and turning how it ends into an exit status."""

import errno
import gc
import io
import os
import re
import signal
import sys
import warnings
from collections.abc import Sequence
from contextlib import AbstractContextManager, nullcontext, redirect_stdout, suppress
from pathlib import Path
from types import FrameType

from toolkit.cli.commands import COMMANDS as COMMANDS
from toolkit.cli.commands import run_command
from toolkit.cli.interrupts import interruptible
from toolkit.cli.startup import starting
from toolkit.errors import (
    NO_WINDOWS,
    RankError,
    Stopped,
    UserError,
    WrongGradientError,
    inert,
    redacted,
    suggest,
)
from toolkit.system.files import NO_SPACE
from toolkit.system.mpi import launched
from toolkit.system.version import __version__

_ONLY_ASKING = ("-h", "--help", "-sc", "--shell-completion", "-c", "--cfg", "-i", "--info")
_NO_ACCESS = (errno.EACCES, errno.EROFS)


def _stop(number: int, frame: FrameType | None) -> None:
    raise Stopped(number)


def program() -> int:
    """The entry point of the `toolkit` process: `main`, with signals and MPI ranks handled."""
    if sys.platform == "win32":
        _say("error", NO_WINDOWS)
        return 2
    status = interruptible(_as_a_rank if launched()[1] > 1 else main)
    gc.freeze()  # Spares the interpreter a last collection, which takes a tenth of a second.
    return status


def _as_a_rank() -> int:
    """`main` under MPI. Rank 0 carries out the command, and its status is the job's."""
    from toolkit.backend.ranks import join

    try:
        ranks = join()
    except UserError as error:
        if launched()[0] == 0:
            _say("error", error)
        return 2
    if ranks.rank:
        from toolkit.runner.distributed import follow

        with Path(os.devnull).open("w", encoding="utf-8") as nowhere, redirect_stdout(nowhere):
            warnings.simplefilter("ignore")
            follow()
        return 0
    try:
        return main()
    finally:
        ranks.tell(None)


def main(argv: Sequence[str] | None = None) -> int:
    """Run a command line, and return its exit status."""
    for number in (signal.SIGTERM, signal.SIGHUP):
        if signal.getsignal(number) == signal.SIG_DFL:  # Else nohup or `program` has seen to it.
            signal.signal(number, _stop)
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="replace")  # The locale may lack arrows, or the data's text.
    try:
        with starting():
            return _dispatch(list(sys.argv[1:] if argv is None else argv))
    except UserError as error:
        if os.environ.get("HYDRA_FULL_ERROR") == "1":
            sys.excepthook(type(error), error, error.__traceback__)
        _say("error", error)
        return 2
    except (WrongGradientError, RankError) as error:
        _say("error", error)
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
        if error.errno not in (*NO_SPACE, *_NO_ACCESS):
            raise
        _say("error", " ".join([_disk_fault(error), *getattr(error, "__notes__", ())]))
        return 1


def _disk_fault(error: OSError) -> str:
    if error.errno in _NO_ACCESS:
        return f"cannot use {error.filename or 'a file'}: {error.strerror}."
    return (
        f"cannot write {error.filename or 'to the disk'}: {error.strerror}. What was saved before "
        "is whole. Make room."
    )


def _say(kind: str, message: object) -> None:
    """Print a message safely: it may quote a tracking URI, or text from someone else's folder."""
    text = inert(redacted(str(message)))
    print(f"{kind}: {text}", file=sys.stderr)


def _dispatch(arguments: list[str]) -> int:
    if arguments == ["--version"]:
        print(f"toolkit {__version__}")
        return 0
    command = "train"
    if arguments[:1] == ["help"]:
        arguments = [*arguments[1:2], "--help"]
    if arguments and re.fullmatch(r"\w[\w-]*", arguments[0]):
        command = arguments.pop(0)
        if command not in COMMANDS:
            serving = "MLflow serves a run's model, and toolkit refit prints the command."
            hint = serving if command == "serve" else suggest(command, COMMANDS)
            raise UserError(f"'{command}' is neither a command nor a key=value override. {hint}")
    with _recovery(command, arguments):
        return run_command(command, arguments)


def _recovery(command: str, arguments: Sequence[str]) -> AbstractContextManager[None]:
    # Completion and help answer at once, and `sync` corrects every status by itself.
    if command == "sync" or any(word in _ONLY_ASKING for word in arguments):
        return nullcontext()
    from toolkit.tracking.recovery import recovering  # Late, so that an early Ctrl-C is caught.

    return recovering(lambda text: _say("warning", text), arguments if command == "resume" else ())
