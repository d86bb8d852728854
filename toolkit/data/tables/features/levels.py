"""The levels of a categorical column: which spellings are one, and which level each cell has."""

import re
from collections import Counter, defaultdict
from collections.abc import Iterable

import numpy as np

from toolkit.backend import Array
from toolkit.data.tables.columns import CategoryColumn
from toolkit.data.tables.parsing.cells import Cells
from toolkit.data.tables.settings import Choices
from toolkit.data.targets import as_digit, composed, folded
from toolkit.errors import listing, shortened

_WHOLE = re.compile(r"(-?\d+)[.,]0")
_NUMBER = re.compile(r"-?\d{1,15}([.,]\d+)?")


def level_key(word: str, case_sensitive: bool) -> str:
    """Normalise a word, so that a level's spellings are equal. Many programs write 3 as 3.0."""
    if whole := _WHOLE.fullmatch(word):
        return whole[1]
    return composed(word) if case_sensitive else folded(word) or word


def group_spellings(
    words: Iterable[str], counts: Array, case_sensitive: bool
) -> dict[str, Counter[str]]:
    """Group the spellings that occur, with their counts, under each level's key."""
    groups: dict[str, Counter[str]] = defaultdict(Counter)
    for word, count in sorted(zip(words, counts.tolist(), strict=True)):
        if count:
            groups[level_key(word, case_sensitive)][word] += count
    return dict(groups)


def commonest(spellings: Counter[str]) -> str:
    return spellings.most_common(1)[0][0]


def fit_levels(
    name: str, groups: dict[str, Counter[str]], least: float, choices: Choices
) -> CategoryColumn:
    """Make levels of the commonest groups of spellings, if they have at least `least` rows."""
    ranked = sorted(groups, key=lambda key: (-groups[key].total(), key))[: choices.max_levels]
    kept = [groups[key] for key in sorted(ranked) if groups[key].total() >= least]
    levels, spellings = tuple(map(commonest, kept)), tuple(map(tuple, kept))
    return CategoryColumn(name, levels, spellings, choices.case_sensitive)


def level_codes(cells: Cells, column: CategoryColumn) -> Array:
    """The index of each cell's level, or −1. A number or a truth value is also found by value."""
    places = {level_key(level, column.case_sensitive): k for k, level in enumerate(column.levels)}
    values = [_value(level) for level in column.levels]
    counts = Counter(values)
    by_value = {value: k for k, value in enumerate(values) if value and counts[value] == 1}
    codes = [
        places.get(level_key(word, column.case_sensitive), by_value.get(_value(word), -1))
        for word in cells.text.words.to_pylist()
    ]
    return np.array(codes, np.int32)[cells.text.codes]


def unseen_warning(cells: Cells, codes: Array) -> list[str]:
    """A warning if some `codes` are −1, which names the unseen words."""
    if not (unseen := codes < 0).any():
        return []
    words = cells.text.words.take(np.unique(cells.text.codes[unseen])).to_pylist()
    return [
        f"{unseen.sum():,} row(s) of {cells.sheet.name} have a category in column "
        f"'{cells.name}' that was unseen or rare in training, and is treated as unknown: "
        f"{_shown_levels(dict.fromkeys(words))}."
    ]


def level_note(column: CategoryColumn, places: Array) -> str:
    """Describe a fitted column to the user. `places` are the level codes of its rows."""
    note = f"{len(column.levels):,} categories ({_shown_levels(column.levels)})"
    if others := np.count_nonzero(places < 0):
        note += f"; {others:,} row(s) with rarer ones count as unknown"
    if merged := [each for each in column.spellings if len(each) > 1]:
        note += f"; '{merged[0][0]}' and '{merged[0][1]}' are one, unless data.case_sensitive=true"
    return note


def _shown_levels(levels: Iterable[str]) -> str:
    """A short list of levels for a message."""
    short = [shortened(" ".join(each.split()), 30) for each in levels]
    return listing([each or "missing" for each in short], 5)


def _value(word: str) -> str:
    """One spelling of the number that a word stands for, or '' if it is none."""
    word = as_digit(word)
    return repr(float(word.replace(",", "."))) if _NUMBER.fullmatch(word) else ""
