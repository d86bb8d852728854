"""What the user may say about a table. Whatever is left unset is worked out from the file."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Annotated, Literal

from toolkit.settings import Natural, Range

MAX_COLUMNS = 20_000
MAX_LEVELS = 10_000
MAX_FEATURES = 100_000

Levels = Annotated[
    int, Range(f"a whole number from 1 to {MAX_LEVELS:,}", lambda x: x in range(1, MAX_LEVELS + 1))
]


@dataclass(frozen=True)
class Dialect:
    """How a file is written."""

    delimiter: str | None = None
    encoding: str | None = None
    sheet: str | None = None
    header: bool | None = None
    skip_rows: Natural | None = None
    footer_rows: Natural | None = None
    decimal: Literal[".", ","] | None = None
    day_first: bool | None = None
    missing: Sequence[str] = ()
    not_missing: Sequence[str] = ()


@dataclass(frozen=True)
class Choices:
    """What becomes of the columns. A list names them, or gives their numbers."""

    drop: Sequence[str] = ()
    keep: Sequence[str] = ()
    numeric: Sequence[str] = ()
    categorical: Sequence[str] = ()
    dates: Sequence[str] = ()
    max_levels: Levels = 100
    case_sensitive: bool = False
    scale_inputs: bool = True


@dataclass(frozen=True)
class Roles:
    """The columns that have another job than being an input."""

    target: str | Sequence[str]
    split_by: str | None
    sample_weight: str | None
