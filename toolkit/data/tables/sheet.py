"""`Sheet`, the named columns that every reader gives, and how columns are found by name."""

import re
import unicodedata
from collections import Counter
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, Literal, NamedTuple, Self

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from toolkit.backend import Array
from toolkit.data.rules import is_first_version
from toolkit.data.tables.settings import MAX_COLUMNS, Dialect
from toolkit.errors import UserError, listing, nearest, suggest
from toolkit.system.memory import require_room

PADDING = " \t\r\n\u00a0\u202f\u3000\u200b\ufeff"

_BATCH_ROWS = 1 << 15
_NUMBER = re.compile(r"-?[0-9]{1,9}")
_RULE = r"^[-=_+ ]{3,}$"
# A comma within brackets is part of a name.
_BETWEEN_NAMES = re.compile(r",(?![^(\[]*[)\]])")


class ReaderOptions(NamedTuple):
    """What a reader is told about a table: its dialect, and what to look for in it.

    A row with one of the `expected` names is the header. Numbers in the columns listed as
    `verbatim` must stay as they are written, and None lists all. A row with one of the `levels`
    that training saw is an example. The columns listed as `labels` may hold classes.
    """

    dialect: Dialect
    expected: Collection[str] = ()
    verbatim: Collection[str] | None = None
    levels: Collection[str] = ()
    labels: Collection[str] = ()


@dataclass(frozen=True)
class Sheet:
    """A table as it was read: named PyArrow arrays, and where each row stands in the source.

    Only the rows marked in `kept` count. `locate` words the place of a row among all rows.
    `decimal` is the decimal mark that the settings give or the first rows show. `declared` has
    what the file itself says of some columns, and it is `typed` if its cells have the user's types.
    If the reader has converted text, `reread` gives all rows again as text, in batches of columns.
    """

    name: str
    columns: dict[str, Any]
    dialect: Dialect
    locate: Callable[[int], str]
    decimal: str | None = None
    header: bool = True
    delimiter: str | None = None
    declared: Mapping[str, Literal["text", "category", "index"]] = field(default_factory=dict)
    typed: bool = False
    reread: Callable[[], Iterable[Sequence[Any]]] | None = None
    kept: Array | None = None
    notes: list[str] = field(default_factory=list)
    warnings: list[str] = field(default_factory=list)

    def __len__(self) -> int:
        if self.kept is None:
            return len(next(iter(self.columns.values()), ()))
        return int(np.count_nonzero(self.kept))

    def column(self, name: str) -> Any:
        """The kept cells of a column."""
        return self.columns[name] if self.kept is None else self.columns[name].filter(self.kept)

    def as_written(self) -> Iterator[dict[str, Any]]:
        """The kept cells as the source has them, in batches of rows."""
        start, table = 0, pa.table(self.columns)
        slices = (each.columns for each in table.to_batches(_BATCH_ROWS))
        for columns in self.reread() if self.reread else slices:
            rows = slice(start, start := start + len(columns[0]))
            kept = columns if self.kept is None else [x.filter(self.kept[rows]) for x in columns]
            yield dict(zip(self.columns, kept, strict=False))

    def release(self, name: str) -> None:
        """Free the memory of a column that has been encoded."""
        self.columns[name] = pa.nulls(len(self.columns[name]))
        pa.default_memory_pool().release_unused()

    def place(self, row: int) -> str:
        """Where a kept row stands in the source, such as `line 7`."""
        return self.locate(int(row if self.kept is None else np.flatnonzero(self.kept)[row]))

    def where(self, row: int) -> str:
        """A row's place with the source's name, such as `line 7 of houses.csv`."""
        return f"{self.place(row)} of {self.name}"

    def without(self, rows: Array) -> Self:
        """A sheet that lacks these of the kept rows."""
        if not len(rows):
            return self
        kept = np.ones(len(self), bool) if self.kept is None else self.kept.copy()
        kept[np.flatnonzero(kept)[rows]] = False
        return replace(self, kept=kept)

    def among(self, whole: "Sheet") -> Array | None:
        """The position of each row in the sheet that this one is a part of. None if it has all."""
        if self.kept is None or self.kept is whole.kept:
            return None
        return np.flatnonzero(self.kept if whole.kept is None else self.kept[whole.kept])

    def find(self, name: str, key: str) -> str:
        """The name of the column that the setting `key` gives by name or by number."""
        if (found := named(name, list(self.columns))) is not None:
            return found
        numbers = f"Its columns go by number, from 0 to {len(self.columns) - 1}."
        if len(self.columns) == 1:
            hint = "It reads as one column, so check data.delimiter."
        elif not self.header:
            hint = f"It seems to have no header, or set data.header=true. {numbers}"
        else:
            hint = numbers if _NUMBER.fullmatch(str(name)) else suggest(name, self.columns)
        raise UserError(f"{self.name} has no column '{name}'. {hint}", key)

    def find_all(self, names: str | Sequence[str], key: str) -> list[str]:
        """The names of the columns that the setting `key` gives, each once."""
        return list(dict.fromkeys(self.find(x, key) for x in listed_names(names, self.columns)))

    def trimmed(self, widths: Collection[int] = ()) -> Self:
        """Drop the blank last columns of a sheet without a header, until a width of `widths`."""
        names = list(self.columns)
        while not self.header and len(names) not in (1, *widths):
            if not is_blank(self.columns[names[-1]]).all():
                break
            names.pop()
        return replace(self, columns={name: self.columns[name] for name in names})

    def tidied(self) -> Self:
        """Leave out blank rows, ruled lines, and repeated headers with the titles above them."""
        sheet, repeats = self, {"repeated header": _is_name} if self.header else {}
        for what, test in ({"blank": _is_blank_or_rule} | repeats).items():
            if len(rows := _rows_where(sheet, test)):
                sheet.notes.append(f"skipped {len(rows):,} {what} row(s)")
                if test is _is_name and len(titles := _titles_above(sheet, rows)):
                    sheet.notes.append(title_note(sheet.place(titles[0]), len(titles)))
                    rows = np.union1d(rows, titles)
                sheet = sheet.without(rows)
        return sheet

    def aligned(self, orders: Sequence[Sequence[str]], header: bool) -> Self:
        """Name unnamed columns by the first of `orders` that has a name for each.

        Named columns are renamed too if the training file had no `header`, and no name is known.
        """
        if self.header and (header or set(self.columns) & set(orders[0])):
            return self
        sheet = self.trimmed([len(each) for each in orders])
        if not (fitting := [each for each in orders if len(each) == len(sheet.columns)]):
            widths = " or ".join(dict.fromkeys(str(len(each)) for each in orders))
            raise UserError(
                f"the {len(sheet.columns)} column(s) of {self.name} have no names that training "
                f"knew, and are matched by position, so there must be {widths}: "
                f"{listing(orders[0], 12)}."
            )
        return replace(sheet, columns=dict(zip(fitting[0], sheet.columns.values(), strict=True)))

    def require_columns(self, names: Sequence[str], known: Sequence[str]) -> None:
        """Refuse a sheet that lacks one of `names`. No `known` name is suggested in its place."""
        if not (absent := [name for name in names if name not in self.columns]):
            return
        unknown = [name for name in self.columns if name not in known]
        near = {name: nearest(name, unknown) for name in absent[:10]}
        hints = [f"Did you mean '{match}' for '{name}'?" for name, match in near.items() if match]
        hint = " ".join(hints) or f"It has: {listing(self.columns, 12)}."
        quoted = listing((f"'{name}'" for name in absent), 10)
        raise UserError(f"{self.name} lacks the column(s) {quoted}, which training had. {hint}")


def plain_name(name: object) -> str:
    """Normalise a column's name, so that names which look the same are equal."""
    return " ".join(unicodedata.normalize("NFC", str(name).strip(PADDING)).split())


def named(name: str, names: Sequence[str]) -> str | None:
    """The column with this name, or else with this number, if there is one."""
    if (wanted := plain_name(name)) in names:
        return wanted
    is_number = _NUMBER.fullmatch(wanted) and -len(names) <= int(wanted) < len(names)
    return names[int(wanted)] if is_number else None


def listed_names(names: str | Sequence[str], columns: Collection[str]) -> Sequence[str]:
    """The items of a setting. Text such as `a,b` is a list unless a column has that name."""
    if isinstance(names, str | int):
        return [names] if plain_name(names) in columns else _listed(str(names))
    return names


def possible_names(names: str | Sequence[str]) -> list[str]:
    """All the names that `Sheet.find_all` may look for, given this setting."""
    options = [names, *_listed(str(names))] if isinstance(names, str | int) else names
    return [plain_name(name) for name in options]


def by_name(source: str, names: Iterable[object], columns: Sequence[Any]) -> dict[str, Any]:
    """Pair columns with their names, which must differ.

    A column without a name goes by its number, or is dropped if it is blank as well.
    """
    require_width(source, len(columns))
    given = list(map(plain_name, names))
    pairs = [
        (name or (f"Unnamed: {number}" if str(number) in given else str(number)), column)
        for number, (name, column) in enumerate(zip(given, columns, strict=True))
        if name or not is_blank(column).all()
    ]
    counts = Counter(name for name, _ in pairs)
    if twice := [name for name, count in counts.items() if count > 1]:
        raise UserError(
            f"the header of {source} must name each column once, but '{twice[0]}' stands there "
            f"more than once: {listing((name for name, _ in pairs), 8)}. Rename the columns. If "
            "this row is no header, set data.skip_rows or data.header=false."
        )
    return dict(pairs)


def require_width(source: str, width: int) -> None:
    """Refuse a table with too many columns."""
    if width > MAX_COLUMNS:
        raise UserError(
            f"{source} has {width:,} columns, and the limit is {MAX_COLUMNS:,}. Save the numbers "
            "as an .npy file, and use data=arrays."
        )


def require_room_to_read(source: str, size: float) -> None:
    """Refuse a table whose reading would take more bytes than are free."""
    require_room(size, f"reading {source}", "Use a part of its rows.")


def is_text(column: Any) -> bool:
    """Whether a PyArrow array holds strings, dictionary-encoded or not."""
    kind = column.type.value_type if pa.types.is_dictionary(column.type) else column.type
    return bool(pa.types.is_string(kind) or pa.types.is_large_string(kind))


def trimmed_text(column: Any) -> Any:
    """A column as strings without padding, with '' for a null."""
    return pc.utf8_trim(column.cast(pa.large_string()).fill_null(""), PADDING)


def is_blank(column: Any) -> Array:
    """A mask of the cells that are null or only padding."""
    return np.asarray(pc.equal(trimmed_text(column), "") if is_text(column) else column.is_null())


def _rows_where(sheet: Sheet, test: Callable[[Any, str], Array]) -> Array:
    """The rows that pass a test in every column. Numbers go first: they rule the most out."""
    passed = np.ones(len(sheet), bool)
    for name in sorted(sheet.columns, key=lambda name: is_text(sheet.columns[name])):
        column = sheet.column(name)
        passed[passed] = test(column if passed.all() else column.filter(passed), name)
        if not passed.any():
            break
    return np.flatnonzero(passed)


def title_note(place: str, count: int) -> str:
    """The note on the titles of further blocks of rows, of which the first is at `place`."""
    return f"skipped {count:,} title(s) of further blocks, first {place}; the blocks are joined"


def _titles_above(sheet: Sheet, headers: Array) -> Array:
    """The rows just above repeated `headers` that have nothing but a first cell."""
    if not (others := list(sheet.columns)[1:]) or is_first_version():
        return headers[:0]
    rows = np.setdiff1d((headers[:, None] - np.arange(1, 4)).clip(0), headers)
    is_bare = np.all([is_blank(sheet.column(name).take(rows)) for name in others], axis=0)
    bare = set(rows[is_bare].tolist())
    return np.array([x for x in sorted(bare) if {*range(x, headers[headers > x][0])} <= bare], int)


def _is_blank_or_rule(column: Any, name: str) -> Array:
    """A mask of the cells that are blank or only draw a line."""
    if not is_text(column):
        return is_blank(column)
    return np.asarray(pc.match_substring_regex(trimmed_text(column), f"^$|{_RULE}"))


def _is_name(column: Any, name: str) -> Array:
    """A mask of the cells that repeat the column's name, which is blank if it goes by number."""
    is_unnamed = name.removeprefix("Unnamed: ").isdigit()
    unnamed = is_blank(column) if is_unnamed else np.zeros(len(column), bool)
    if not is_text(column):
        return unnamed
    spaced = pc.replace_substring_regex(trimmed_text(column), r"[\s\pZ]+", " ")
    spellings = pa.array([name, unicodedata.normalize("NFD", name)], spaced.type)
    return unnamed | np.asarray(pc.is_in(spaced, spellings))


def _listed(text: str) -> list[str]:
    """Split text such as `a,b` or `[a, 'b']` into names."""
    inner = text[1:-1] if text.startswith("[") and text.endswith("]") else text
    return [name.strip().strip("'\"") for name in _BETWEEN_NAMES.split(inner)]
