"""The exceptions of Hydra and OmegaConf as messages that name the cause and the fix."""

import re
from collections.abc import Iterator
from contextlib import contextmanager

from hydra.errors import HydraException, MissingConfigException
from omegaconf.errors import OmegaConfBaseException

from toolkit.config.stored_config import COMPONENTS
from toolkit.errors import UnusedKeyError, UserError, nearest, suggest

_BRACKETS = "Inside ${…}, put brackets in quotes and powers as **, as in ${calc:'sqrt(2)**-8'}."
CHOICE_IN_FILE = (
    "In a file, an option is chosen under `defaults:`, with a line like `- override /{}: {}`."
)


@contextmanager
def as_user_errors() -> Iterator[None]:
    """Turn the exceptions of Hydra and OmegaConf into one-line user errors."""
    try:
        yield
    except MissingConfigException as error:
        name = (error.missing_cfg_file or "").rpartition("/")[2]
        hint = f" {suggest(name, error.options)}" if error.options else ""
        raise UserError(_worded(str(error).splitlines()[0]) + hint) from error
    except RecursionError as error:
        problem = (
            "a file includes itself through its defaults list, or a value is nested too deeply"
        )
        raise UserError(f"{problem}. Remove that.") from error
    except OmegaConfBaseException as error:
        if missing := re.search(r"Missing mandatory value: (\S+)", str(error)):
            problem = "is required. Set it on the command line or in an experiment."
            raise UserError(problem, missing[1]) from error
        kind = UnusedKeyError if isinstance(error, AttributeError | KeyError) else UserError
        # OmegaConf puts this before the message of a resolver.
        problem = re.sub(
            r"^\w+ raised while resolving interpolation: (?=cannot calc|')", "", str(error)
        )
        hint = f" {_BRACKETS}" if problem.startswith("token recognition") else ""
        raise kind(f"{problem.splitlines()[0]}.{hint}", str(error.full_key or "")) from error
    except (HydraException, ValueError) as error:
        if isinstance(error, UserError):
            raise
        raise UserError(_worded(str(error) or str(error.__cause__))) from error


def _worded(message: str) -> str:
    """Hydra's message on one line, with the line that a faulty defaults list needs."""
    message = " ".join(message.split()).rstrip(".")
    # Hydra's own advice leaves out the slash, without which an experiment's override fails.
    message = message.partition(". To override a value use")[0] + "."
    if wrong := re.search(r"(?:not override '|values for |not \w+ 'experiment/)([^'.]+)", message):
        named = (
            nearest(word, (*COMPONENTS, "experiment", "debug"))
            for word in re.findall(r"\w+", wrong[1])
        )
        if group := next((each for each in named if each not in (None, "experiment")), None):
            return f"{message} {CHOICE_IN_FILE.format(group, 'NAME')}"
    return message
