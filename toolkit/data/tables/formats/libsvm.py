"""The reader of LIBSVM files, through scikit-learn. Its columns are `label`, `f1`, `f2`, …"""

import io
import re

from sklearn.datasets import load_svmlight_file

from toolkit.data.tables.formats.in_memory import typed_sheet
from toolkit.data.tables.sheet import ReaderOptions, Sheet, require_room_to_read, require_width
from toolkit.errors import UserError


def read_libsvm(name: str, content: bytes, options: ReaderOptions) -> Sheet:
    """Read a LIBSVM file. A feature that is expected, but that no line has, is 0."""
    try:
        features, labels = load_svmlight_file(io.BytesIO(content), zero_based=True)
    except (ValueError, OverflowError) as error:
        raise UserError(f"{name} is not valid LIBSVM text: {error}. Correct it.") from error
    expected = [int(x[1:]) for x in options.expected if re.fullmatch(r"f\d{1,9}", x)]
    require_width(name, width := max([features.shape[1], *(k + 1 for k in expected)]))
    require_room_to_read(name, 16 * width * len(labels))
    features.resize(len(labels), width)
    first = 0 if 0 in expected or (features.indices == 0).any() else 1
    names = ["label", *(f"f{k}" for k in range(first, width))]
    return typed_sheet(name, names, [labels, *features.toarray("F").T[first:]], options.dialect)
