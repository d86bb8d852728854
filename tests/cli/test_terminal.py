import contextlib
import os
import pty
import subprocess
import sys

import pytest

from tests.runner.small import QUIET

pytestmark = pytest.mark.slow


def test_a_terminal_gets_a_bar_and_labels_stay_text(write):
    write(
        "t.csv",
        "x,y\n" + "".join(f"{k},{['[bold]a', chr(27) + '[2Jb'][k % 2]}\n" for k in range(30)),
    )
    ours, theirs = pty.openpty()
    arguments = [
        sys.executable,
        "-m",
        "toolkit",
        "data=table",
        "data.path=t.csv",
        "data.target=y",
        QUIET,
    ]
    environment = os.environ | {"TERM": "xterm", "COLUMNS": "80"}
    with (
        subprocess.Popen(arguments, stdout=theirs, env=environment) as process,
        os.fdopen(ours, "rb", 0) as screen,
    ):
        os.close(theirs)
        shown = b""
        with contextlib.suppress(OSError):  # How a terminal ends on Linux.
            while chunk := screen.read(4096):
                shown += chunk
    assert process.returncode == 0
    bars = [line.count("━") for line in shown.decode().splitlines() if "steps/s" in line]
    assert bars
    assert min(bars) >= 19
    assert b"[bold]a" in shown
    assert b"\x1b[2J" not in shown
