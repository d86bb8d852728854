"""A data set for language modelling, whose tokens are the characters of a text."""

import io
import os
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np

from toolkit.backend import IGNORED, Array
from toolkit.data.dataset import EXPANDED_BYTES, Dataset, Deferred, Split
from toolkit.data.files.downloads import fetch
from toolkit.data.files.paths import existing, marked_encoding, read_file
from toolkit.data.preparation import Preparation, Reading
from toolkit.data.sequence_tasks import NextToken
from toolkit.errors import UserError
from toolkit.settings import Count, Fraction

_PIECE = 1 << 22
_CODE_POINTS = 0x110000


@dataclass(frozen=True)
class TextPreparation(Preparation):
    """The tokenisation of new text. It is not stored, since the task has the vocabulary."""

    task: NextToken

    def read(self, source: Any, targets: bool = False, **options: Any) -> Reading:
        """Read prompts: a file's lines, or strings. With `targets`, read one text to score."""
        is_file = isinstance(source, str | os.PathLike)
        if is_file:
            texts = ["".join(_pieces(*_content(os.fspath(source), None, None)))]
        else:
            texts = [str(each) for each in np.asarray(source, object).ravel()]
        if targets:
            tokens = np.array(self.task.encode("".join(texts)))
            if self.task.end or len(tokens) < 2:
                raise UserError(
                    "only a model of free text can score a text, of 2 characters or more."
                )
            windows = _windows(tokens, self.task.context, self.task.context)
            return Reading(np.asarray(windows.inputs), np.asarray(windows.targets))
        prompts = texts[0].splitlines() if is_file else texts
        if not prompts or "" in prompts:
            number = prompts.index("") + 1 if prompts else 1
            raise UserError(f"prompt {number} is empty. Give it a character, or remove it.")
        return Reading(np.array(prompts, object), shown=lambda: [{"prompt": prompts}])

    def expand(self, compact: Array) -> Array:
        """Turn prompts into tokens. Windows of a text are tokens already."""
        if compact.dtype != object:
            return compact
        if len(set(map(len, compact))) > 1:
            raise UserError("prompts must be equally long to make one array.")
        return np.array([self.task.encode(prompt) for prompt in compact], np.int64)


def text(
    path: str | None = None,
    url: str | None = None,
    sha256: str | None = None,
    context: Count = 64,
    stride: Count | None = None,
    val_fraction: Fraction = 0.1,
    test_fraction: Fraction = 0.0,
) -> Dataset:
    """Load a text for character-level language modelling, as windows of `context` characters.

    It is split by position: training, then validation, then the test. Validation and test windows
    do not overlap, so each of their characters is predicted exactly once.

    Args:
        path: A text file in UTF-8, UTF-16 or UTF-32, which may be compressed.
        url: An address to download the text from, if there is no `path`. It needs `sha256`.
        sha256: The SHA-256 checksum of the download, after decompression.
        context: The length of a window, in characters.
        stride: The distance between the starts of training windows. `None` is `context`.
        val_fraction: The fraction of the text for validation.
        test_fraction: The fraction of the text for the test.
    """
    vocabulary, tokens = _tokens(*_content(path, url, sha256))
    train_end = int(len(tokens) * (1 - val_fraction - test_fraction))
    val_end = int(len(tokens) * (1 - test_fraction))
    if train_end <= context:
        raise UserError(
            f"{max(train_end, 0):,} characters to train on are too few for a context of {context}. "
            "Use a longer text, or lower data.context or the held-out fractions."
        )
    if len(vocabulary) < 2:
        raise UserError("the text repeats one character, so there is nothing to learn.", "path")
    # A held-out split starts from the last character before it, which predicts its first.
    return Dataset(
        NextToken(vocabulary, context),
        _windows(tokens[:train_end], context, stride or context),
        _windows(tokens[train_end - 1 : val_end], context, context),
        _windows(tokens[val_end - 1 :], context, context),
    )


def _content(path: str | None, url: str | None, sha256: str | None) -> tuple[bytes, str]:
    """The bytes of a file or a download, and its name."""
    if path is not None:
        return read_file(existing(path)), path
    if url is None or sha256 is None:
        raise UserError("is required, unless data.url and data.sha256 name a download.", "path")
    return fetch(url, sha256), url


def _pieces(content: bytes, name: str) -> Iterator[str]:
    """Decode a text piece by piece, as UTF-8 unless a byte-order mark names another encoding."""
    encoding = marked_encoding(content) or "utf-8-sig"
    file = io.TextIOWrapper(io.BytesIO(content), encoding, newline="")
    try:
        while piece := file.read(_PIECE):
            while piece.endswith("\r") and (following := file.read(1)):
                piece += following
            yield piece.replace("\r\n", "\n")
    except UnicodeDecodeError as error:
        place = file.buffer.tell() - len(error.object) + error.start
        raise UserError(
            f"byte {place} of {name} is not UTF-8 text. Save it as UTF-8.", "path"
        ) from error


def _tokens(content: bytes, name: str) -> tuple[str, Array]:
    """The sorted characters of a text, and the text as their indices, in the smallest type."""

    def points() -> Iterator[Array]:
        return (np.frombuffer(x.encode("utf-32-le"), np.uint32) for x in _pieces(content, name))

    occurs = np.zeros(_CODE_POINTS, bool)
    for piece in points():
        occurs[piece] = True
    vocabulary = "".join(map(chr, np.flatnonzero(occurs)))
    places = (np.cumsum(occurs) - 1).astype(np.min_scalar_type(min(-len(vocabulary), IGNORED)))
    return vocabulary, np.concatenate([places[:0], *(places[piece] for piece in points())])


def _windows(tokens: Array, context: int, stride: int) -> Split:
    """Cut tokens into inputs and their next tokens. The last window is padded to reach the end.

    Many windows stay views of the tokens, until a batch takes them.
    """
    starts = np.arange(0, min(len(tokens) - 1, max(len(tokens) - 1 - context, 0) + stride), stride)
    padded = np.concatenate([tokens, np.full(context + 1, IGNORED, tokens.dtype)])
    windows = np.lib.stride_tricks.sliding_window_view(padded, context)
    inputs = Deferred(windows, starts, lambda rows: np.maximum(rows, 0, dtype=np.int64))
    targets = Deferred(windows[1:], starts, lambda rows: rows.astype(np.int64))
    if 16 * len(starts) * context > EXPANDED_BYTES // 4:
        return Split(inputs, targets)
    return Split(np.asarray(inputs), np.asarray(targets))
