"""The settings of a table. Whatever is left unset is inferred from the file."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Annotated, Literal, TypeAlias

from toolkit.data.curves import ScalingName
from toolkit.data.targets import TaskName
from toolkit.data.tasks import Transform
from toolkit.settings import Natural, Range

MAX_COLUMNS = 20_000
MAX_LEVELS = 10_000
MAX_FEATURES = 100_000

# The ways in which people write that a value is missing, in lower case.
_WORDS = ("na", "n/a", "n.a.", "#n/a", "#na", "<na>", "nan", "nat", "null", "(null)", "\\n")
_SIGNS = ("?", "-", "--", "–", "—", ".", "..")
_SPREADSHEET_ERRORS = ("#div/0!", "#value!", "#ref!", "#num!", "#name?", "#null!")

# A missing value among numbers and dates. Among categories, "none" is an ordinary level.
NO_NUMBER = "none"

ColumnKind: TypeAlias = Literal["numeric", "categorical", "dates", "text"]
"""What a column holds. Each kind is named for the setting that lists such columns."""

Levels = Annotated[
    int, Range(f"a whole number from 1 to {MAX_LEVELS:,}", lambda x: x in range(1, MAX_LEVELS + 1))
]


@dataclass(frozen=True)
class Dialect:
    """The settings that say how a file is written.

    Args:
        delimiter: The character between cells, or `"tab"` or `"space"`. `None` detects it.
        encoding: The text encoding, such as `"cp1250"`. `None` detects it.
        sheet: The worksheet of a workbook, by name or by index from 0. `None` detects it.
        header: Whether the first row holds the column names. `None` detects it.
        skip_rows: The number of lines above the table, with blank ones. `None` detects it.
        footer_rows: The number of lines below the table, without blank ones. `None` detects it.
        decimal: The decimal separator, `"."` or `","`. `None` detects it.
        day_first: Whether `01/02/2024` is 1 February. `None` detects it.
        missing: More strings or numbers to read as missing values, such as `["unknown", "-999"]`.
        not_missing: Usual markers of missing values to keep as values, such as `["NA"]`.
    """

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
    """The settings that say how the input columns are encoded. Lists hold names or indices.

    Args:
        drop: Columns to leave out.
        keep: Columns to use even if they look like ids or free text, which are otherwise left out.
        numeric: Columns to read as numbers. Cells that are not numbers become missing values.
        categorical: Columns to read as categories.
        dates: Columns to read as dates. Cells that are not dates become missing values.
        text: Columns of free text, to encode as TF-IDF features of their words.
        max_levels: The most categories of a column to encode. The most frequent ones are kept.
        case_sensitive: Whether categories and labels that differ only in case are distinct.
        scale_inputs: Whether to standardise the numeric columns, if `scaling` is `"standard"`.
        scaling: How to scale numeric columns: `"standard"` by the mean and standard deviation,
            `"robust"` by the median and quartiles, or `"quantile"` to a normal distribution.
        one_hot: Whether categories are one-hot encoded. `False` gives integer codes, for a model
            with embeddings. `None` is one-hot, unless a run's config has chosen such a model.
    """

    drop: Sequence[str] = ()
    keep: Sequence[str] = ()
    numeric: Sequence[str] = ()
    categorical: Sequence[str] = ()
    dates: Sequence[str] = ()
    text: Sequence[str] = ()
    max_levels: Levels = 100
    case_sensitive: bool = False
    scale_inputs: bool = True
    scaling: ScalingName = "standard"
    one_hot: bool | None = None


@dataclass(frozen=True)
class Roles:
    """The settings of the columns with a special role: targets, groups or times, weights."""

    target: str | Sequence[str]
    split_by: str | None
    sample_weight: str | None
    task: TaskName | None
    scale_target: bool
    target_transform: Transform | None


def missing_marks(dialect: Dialect) -> set[str]:
    """The texts that stand for a missing value in this dialect, in lower case."""
    marks = {*_WORDS, *_SIGNS, *_SPREADSHEET_ERRORS, *map(_lowered, dialect.missing)}
    return marks - set(map(_lowered, dialect.not_missing)) | {""}


def _lowered(mark: object) -> str:
    return str(mark).strip().lower()
