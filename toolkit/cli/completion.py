"""Tab completion. Hydra completes overrides, and knows nothing of commands or comma lists."""

import io
import os
import re
from collections.abc import Callable
from contextlib import redirect_stdout, suppress

from hydra.errors import HydraException

from toolkit.cli.main import COMMANDS
from toolkit.errors import UserError

# The others start with a run or a file, which the shell completes when it is offered nothing.
_COMPOSING = ("train", "tune", "compare", "gradcheck", "lr-find")


def completions(line: str, query: Callable[[], None]) -> list[str]:
    """For the last word of `line`. `query` prints Hydra's, for the line in COMP_LINE."""
    *earlier, last = re.split(r"\s+", line.lstrip())[1:] or [""]
    commands = [] if earlier else [name for name in COMMANDS if name.startswith(last)]
    if last.startswith("-") or (earlier and earlier[0] in COMMANDS.keys() - _COMPOSING):
        return []
    # Of a list, the first value settles which keys there are, and the last is being typed.
    settled = [word.partition(",")[0] for word in earlier if re.fullmatch(r"[\w.]+=[\w/,-]+", word)]
    key, equals, values = last.partition("=")
    listed, comma, typed = values.rpartition(",")
    os.environ["COMP_LINE"] = " ".join(["toolkit", *settled, f"{key}{equals}{typed}"])
    with redirect_stdout(io.StringIO()) as said, suppress(UserError, HydraException):
        query()
    found = said.getvalue().split()
    return commands + [each.replace("=", f"={listed}{comma}", 1) for each in found]
