"""Data sets that are generated: a known regression, noise for benchmarks, and sequence tasks."""

import itertools
import math
import sys
from collections.abc import Sequence
from typing import Annotated

import numpy as np

from toolkit.backend import IGNORED, Array, random
from toolkit.data.builtin.bundled import digit_images
from toolkit.data.dataset import Dataset, Examples, Split
from toolkit.data.numeric.preparation import ArrayPreparation
from toolkit.data.sequence_tasks import NextToken, Transcription
from toolkit.data.splits import Splitting
from toolkit.data.statistics import blocks
from toolkit.data.targets import fit_target
from toolkit.data.tasks import Classification
from toolkit.errors import UserError
from toolkit.settings import Count, Fraction, Natural, NonNegative, Range, spread
from toolkit.system.memory import require_room

_FRIEDMAN_INPUTS = 10
_OUTLIER_STD = 30.0
_FIRST_CHARACTER = ord("!")
_SEPARATOR, _END = 10, 11
_MOST_REDRAWS = 200
_NAME_BYTES = 64
_MOST_TOKENS = sys.maxunicode + 1 - _FIRST_CHARACTER  # Each token is a character.

Tokens = Annotated[
    int, Range(f"a whole number from 1 to {_MOST_TOKENS:,}", lambda x: 1 <= x <= _MOST_TOKENS)
]


def _require_room(item_bytes: int, **sizes: int) -> None:
    """Refuse data with an item for each combination of these settings, and blame the largest."""
    key = max(sizes, key=sizes.__getitem__)
    require_room(item_bytes * math.prod(sizes.values()), "this data", "Lower it.", key)


@spread(Splitting)
def friedman(
    examples: Count = 2000,
    noise: NonNegative = 1.0,
    outliers: Fraction = 0.0,
    *,
    splitting: Splitting,
) -> Dataset:
    """Generate Friedman's first regression problem (Friedman 1991), optionally with outliers.

    There are ten uniform inputs, and the target is
    `10·sin(π·x₀·x₁) + 20·(x₂ − ½)² + 10·x₃ + 5·x₄` plus Gaussian noise.

    Args:
        examples: The number of examples in all splits together.
        noise: The standard deviation of the noise.
        outliers: The fraction of the training targets that get further Gaussian noise, with a
            standard deviation of 30. Validation and test targets get none.
        splitting: The fields of `Splitting`.
    """
    _require_room(8 * (_FRIEDMAN_INPUTS + 4), examples=examples)
    x = random.uniform(random.key(0, "friedman/inputs"), (examples, _FRIEDMAN_INPUTS))
    usual, gross = random.normal(random.key(0, "friedman/errors"), (2, examples))
    y = 10 * np.sin(np.pi * x[:, 0] * x[:, 1]) + 20 * (x[:, 2] - 0.5) ** 2 + x[:, 3:5] @ [10, 5]
    y += noise * usual
    clean = fit_target(y, ["y"], "regression", True, splitting)
    train = clean.rows.train
    corrupted = train[random.permutation(random.key(0, "friedman/outliers"), len(train))]
    corrupted = corrupted[: round(outliers * len(train))]
    clean.values[corrupted, 0] += _OUTLIER_STD * gross[corrupted] / y[train].std()
    return Examples(x, ArrayPreparation.fit(x, train, True), clean).dataset()


def noise(examples: Count = 8192, shape: Sequence[Count] = (64,), classes: Count = 10) -> Dataset:
    """Generate Gaussian inputs with random labels, for timing. There is only a training split.

    Args:
        examples: The number of examples.
        shape: The shape of one example.
        classes: The number of classes, at least 2.
    """
    if classes < 2:
        raise UserError(f"expected at least 2, got {classes}.", "classes")
    _require_room(_NAME_BYTES, classes=classes)
    _require_room(4, examples=examples, shape=math.prod(shape))
    inputs = np.empty((examples, *shape), np.float32)
    for block in blocks(inputs):
        inputs[block] = random.noise(random.key(0, "noise", block.start), inputs[block].shape)
    labels = (random.uniform(random.key(0, "labels"), (examples,)) * classes).astype(np.int64)
    train = Split(inputs, labels)
    return Dataset(Classification(tuple(map(str, range(classes)))), train, train[:0], train[:0])


def random_text(examples: Count = 2048, context: Count = 64, tokens: Tokens = 65) -> Dataset:
    """Generate random token sequences, for timing language models. There is only a training split.

    Args:
        examples: The number of sequences.
        context: The length of each sequence.
        tokens: The size of the vocabulary.
    """
    _require_room(32, examples=examples, context=context)
    draws = random.uniform(random.key(0, "random text"), (examples, context + 1))
    text = (draws * tokens).astype(np.int64)
    vocabulary = "".join(chr(_FIRST_CHARACTER + k) for k in range(tokens))
    train = Split(text[:, :-1].copy(), text[:, 1:].copy())
    return Dataset(NextToken(vocabulary, context), train, train[:0], train[:0])


def reverse(
    lengths: Sequence[NonNegative] = (0, 0, 0, 0, 1, 1, 1, 1),
    examples: Count = 4096,
    val_examples: Natural = 500,
    test_examples: Natural = 1000,
    split_seed: int = 0,
) -> Dataset:
    """Generate strings of digits to reverse: given the prompt `31415>`, the answer is `51413.`

    The loss counts only the answer. No validation or test prompt occurs in another split.

    Args:
        lengths: The relative frequency of each prompt length: entry `i` is for `i + 1` digits.
        examples: The number of training examples.
        val_examples: The number of validation examples.
        test_examples: The number of test examples.
        split_seed: The random seed of the prompts.
    """
    if not any(lengths):
        raise UserError("expected at least one weight above 0.", "lengths")
    shares = np.cumsum(np.trim_zeros(np.asarray(lengths, float), "b")) / sum(lengths)
    counts = {"examples": examples, "val_examples": val_examples, "test_examples": test_examples}
    for key, count in counts.items():
        _require_room(48, lengths=len(shares), **{key: count})
    taken: set[bytes] = set()
    splits = {}
    for name, count in (("test", test_examples), ("val", val_examples), ("train", examples)):
        prompts = _fresh_prompts(random.key(split_seed, f"reverse/{name}"), count, shares, taken)
        taken |= {prompt.tobytes() for prompt in prompts}
        splits[name] = _reversals(prompts, len(shares))
    task = NextToken("0123456789>.", 2 * len(shares) + 1, separator=">", end=".")
    return Dataset(task, splits["train"], splits["val"], splits["test"])


def _fresh_prompts(key: int, count: int, shares: Array, taken: set[bytes]) -> list[Array]:
    """Draw prompts that are not `taken`. `shares` is the cumulative distribution of lengths."""
    prompts: list[Array] = []
    for attempt in range(_MOST_REDRAWS):
        draws = random.uniform(random.key(key, "attempt", attempt), (count, 1 + len(shares)))
        sizes = 1 + np.searchsorted(shares[:-1], draws[:, 0], side="right")
        digits = (10 * draws[:, 1:]).astype(np.int64)
        drawn = (row[:size] for row, size in zip(digits, sizes, strict=True))
        fresh = (each for each in drawn if each.tobytes() not in taken)
        prompts += itertools.islice(fresh, count - len(prompts))
        if len(prompts) == count:
            return prompts
    raise UserError(
        "these lengths have too few prompts to keep the splits apart. Use longer ones, or fewer "
        "data.val_examples and data.test_examples.",
        "lengths",
    )


def _reversals(prompts: list[Array], longest: int) -> Split:
    """The padded inputs and targets for prompts of at most `longest` digits."""
    inputs = np.full((len(prompts), 2 * longest + 1), _END)
    targets = np.full(inputs.shape, IGNORED)
    for row, digits in enumerate(prompts):
        size = len(digits)
        inputs[row, : 2 * size + 1] = [*digits, _SEPARATOR, *digits[::-1]]
        targets[row, size : 2 * size + 1] = [*digits[::-1], _END]
    return Split(inputs, targets)


def digit_lines(
    min_digits: Count = 2,
    max_digits: Count = 6,
    max_gap: Natural = 2,
    examples: Count = 2048,
    val_examples: Natural = 500,
    test_examples: Natural = 1000,
    split_seed: int = 0,
) -> Dataset:
    """Generate lines of handwritten digits with random gaps, to transcribe with the CTC loss.

    An example has the shape `[frames, 8]`: each column of 8 pixels is a frame. The images come
    from `digits`, and none is used in more than one split.

    Args:
        min_digits: The fewest digits in a line.
        max_digits: The most digits in a line.
        max_gap: The widest gap before a digit, in pixels.
        examples: The number of training lines.
        val_examples: The number of validation lines.
        test_examples: The number of test lines.
        split_seed: The random seed of the split and of the lines.
    """
    if min_digits > max_digits:
        raise UserError(f"must be at most data.max_digits, which is {max_digits}.", "min_digits")
    counts = {"examples": examples, "val_examples": val_examples, "test_examples": test_examples}
    for key, count in counts.items():  # A frame has 8 pixels of 4 bytes, and a digit 8 frames.
        _require_room(32, max_digits=max_digits, max_gap=8 + max_gap, **{key: count})
    images, labels = digit_images()
    columns = images[..., 0].swapaxes(1, 2).astype(np.float32) / 16
    pools, width = Splitting(split_seed=split_seed).rows(labels), columns.shape[1]

    def lines(name: str, pool: Array, count: int) -> Split:
        draws = random.uniform(random.key(split_seed, f"lines/{name}"), (count, 1 + 2 * max_digits))
        sizes = min_digits + (draws[:, 0] * (max_digits - min_digits + 1)).astype(np.int64)
        picks = pool[(draws[:, 1::2] * len(pool)).astype(np.int64)]
        gaps = (draws[:, 2::2] * (max_gap + 1)).astype(np.int64)
        starts = np.cumsum(gaps + width, axis=1) - width
        used = np.arange(max_digits) < sizes[:, None]
        inputs = np.zeros((count, max_digits * (width + max_gap), columns.shape[2]), np.float32)
        frames = starts[used][:, None] + np.arange(width)
        inputs[np.nonzero(used)[0][:, None], frames] = columns[picks[used]]
        return Split(inputs, np.where(used, labels[picks] + 1, IGNORED))

    train, val, test = map(lines, pools._fields, pools, (examples, val_examples, test_examples))
    return Dataset(Transcription("0123456789"), train, val, test)
