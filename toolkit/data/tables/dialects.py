"""From the bytes of a text file to rows of cells: its encoding and its delimiter."""

import codecs
import csv
import io
import itertools
import re
from collections import Counter
from collections.abc import Collection, Iterator

from toolkit.data.tables.layout import Row
from toolkit.data.tables.sheet import PADDING, plain_name
from toolkit.errors import UserError

SPACES = " "

# Where two fit equally well, the first is the less likely to stand within a cell.
_DELIMITERS = "\t;|,"
_DELIMITER_NAMES = {"tab": "\t", "\\t": "\t", "space": SPACES}
_BYTE_ORDER_MARKS = {
    codecs.BOM_UTF32_LE: "utf-32",
    codecs.BOM_UTF32_BE: "utf-32",
    codecs.BOM_UTF16_LE: "utf-16",
    codecs.BOM_UTF16_BE: "utf-16",
}
_CONTROL = re.compile(rb"[\x02-\x08\x0e-\x19]")
_SAMPLE_BYTES = 1 << 20
_SAMPLE_ROWS = 200


def as_utf8(name: str, content: bytes, encoding: str | None) -> tuple[bytes, list[str]]:
    """With a note, if the encoding is a guess."""
    marked = (codec for mark, codec in _BYTE_ORDER_MARKS.items() if content.startswith(mark))
    codec, notes = encoding or next(marked, "utf-8"), []
    try:
        if codec != "utf-8" or not content.isascii():
            content = content.decode(codec).encode()
    except LookupError:
        raise UserError(f"expected a name such as cp1250, got '{codec}'.", "encoding") from None
    except UnicodeError as error:
        if encoding or codec != "utf-8":
            raise UserError(f"{name} is cut short, or not {codec}: {error}.", "encoding") from None
        _require_text(name, content)
        content = content.decode("windows-1252", errors="replace").encode()
        notes.append("not UTF-8, so read as Windows-1252; data.encoding names another")
    _require_text(name, content)
    content = content.removeprefix(codecs.BOM_UTF8).removesuffix(b"\x1a")
    if not content or content.isspace():
        raise UserError(f"{name} is empty.")
    return content if b"\n" in content else content.replace(b"\r", b"\n"), notes


def chosen_delimiter(delimiter: str) -> str:
    delimiter = _DELIMITER_NAMES.get(delimiter, delimiter)
    if len(delimiter.encode()) != 1 or delimiter in '"\r\n':
        raise UserError(
            f"expected one ASCII character, tab or space, got {delimiter!r}.", "delimiter"
        )
    return delimiter


def find_delimiter(content: bytes, expected: Collection[str]) -> str:
    """The one that cuts the most rows into equally many cells. One column gets an unused one."""
    sample = content[:_SAMPLE_BYTES].decode(errors="ignore").encode()
    first = sample.lstrip().partition(b"\n")[0].decode()
    fits = {each: _fit(sample, each) for each in _DELIMITERS}
    fits[SPACES] = _fit(squeezed(sample), SPACES)
    best = max(fits, key=lambda each: fits[each])
    is_one_name = plain_name(first.strip('"\r')) in expected and not first.strip().isdigit()
    if fits[best] and not (is_one_name and not any(each in first for each in _DELIMITERS)):
        return best
    return next((each for each in _DELIMITERS if each.encode() not in sample), "\t")


def squeezed(content: bytes) -> bytes:
    """With one space between cells, and none around a line."""
    if b'"' in content:
        content = re.sub(rb'("[^"]*")|[ \t]+', lambda found: found[1] or b" ", content)
    else:
        content = content.replace(b"\t", b" ")
        while b"  " in content:
            content = content.replace(b"  ", b" ")
    return content.replace(b"\n ", b"\n").replace(b" \n", b"\n").replace(b" \r", b"\r").strip(b" ")


def records(content: bytes, delimiter: str, skip: int = 0) -> Iterator[Row]:
    """The rows after `skip` lines, by the standard library's slow but forgiving reader."""
    lines = io.TextIOWrapper(io.BytesIO(content), "utf-8", newline="")
    rest = itertools.islice(lines, skip, None)
    reader, before = csv.reader(rest, delimiter=delimiter, skipinitialspace=True), 0
    try:
        for cells in reader:
            yield Row(skip + before + 1, [cell.strip(PADDING) for cell in cells])
            before = reader.line_num
    except csv.Error:
        raise UserError(
            f"a cell in line {skip + before + 1} has more than {csv.field_size_limit():,} "
            "characters. Look for a quote that is never closed."
        ) from None


def _require_text(name: str, content: bytes) -> None:
    if b"\0" in content or len(_CONTROL.findall(content[:4096])) > len(content[:4096]) / 50:
        raise UserError(
            f"{name} is not a text file, a workbook or Parquet, or it is damaged. Save the table "
            "as CSV. For UTF-16 without a byte-order mark, set data.encoding=utf-16-le."
        )


def _fit(sample: bytes, delimiter: str) -> int:
    """How many of the first rows have the commonest width, unless that is 1."""
    try:
        rows = itertools.islice(records(sample, delimiter), _SAMPLE_ROWS)
        widths = Counter(_width(row, delimiter) for row in rows if row.extent)
    except UserError:
        return 0
    width = max(widths, key=lambda width: widths[width] * width, default=1)
    return widths[width] if width > 1 and 3 * widths[width] > widths.total() else 0


def _width(row: Row, delimiter: str) -> int:
    """Spaces that follow another delimiter are only padding."""
    is_padding = delimiter == SPACES and any(cell.endswith((*",;|",)) for cell in row.cells)
    return 1 if is_padding else len(row.cells)
