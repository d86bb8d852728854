"""The ways in which people write that a value is missing, in lower case."""

from toolkit.data.tables.settings import Dialect

_WORDS = ("na", "n/a", "n.a.", "#n/a", "#na", "<na>", "nan", "nat", "null", "(null)", "\\n")
_SIGNS = ("?", "-", "--", "–", "—", ".", "..")
_SPREADSHEET_ERRORS = ("#div/0!", "#value!", "#ref!", "#num!", "#name?", "#null!")

# Among categories it is an answer like any other.
NO_NUMBER = "none"


def missing_marks(dialect: Dialect) -> set[str]:
    marks = {*_WORDS, *_SIGNS, *_SPREADSHEET_ERRORS, *map(_lowered, dialect.missing)}
    return marks - set(map(_lowered, dialect.not_missing)) | {""}


def _lowered(mark: object) -> str:
    return str(mark).strip().lower()
