"""The outer splits of a comparison: how many, and whether its candidates share their data."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple, TypeAlias

import numpy as np

from toolkit.backend import Array
from toolkit.config.overrides import parse
from toolkit.data import Dataset
from toolkit.data.splits import Splitting
from toolkit.data.tasks import Classification, Regression
from toolkit.errors import UserError
from toolkit.sweep.request import Request, require_size
from toolkit.sweep.trials import TrialFactory

# With more rows, one test split says more, and each further split costs more.
_SPLITS_BY_ROWS = {30_000: 4, 200_000: 3}
_OWN_TEST = ("data.test_fraction", "data.test_fold", "data.test_folds")
_SOURCE = ("_target_", "path", "test_path", "target")

SourcedData: TypeAlias = tuple[Mapping[str, object], Dataset]
"""The `data` section of a config, and the data that it gives."""


class OuterSplits(NamedTuple):
    """The fields of a `ComparisonDesign` that are about its splits."""

    splits: list[list[str]]
    split_seed: int | None
    tested_rows: int


def outer_splits(request: Request, factory: TrialFactory, candidate: Sequence[str]) -> OuterSplits:
    """As many splits as `study.splits` says, or else as suit the data and are possible."""
    spec, data = factory.first.spec, factory.data
    given, can_fold = request.study.splits, "test_folds" in spec.data
    own = [axis[0].key for axis in request.axes if axis[0].key in _OWN_TEST]
    own += [key for key in _OWN_TEST if _is_changed(spec.data, key.removeprefix("data."))]
    if given and given > 1:
        require_size(given, "each setting", "study.splits")
        if own or any(axis[0].key == "data.split_seed" for axis in request.repeated):
            key = own[0] if own else "data.split_seed"
            raise UserError(
                f"chooses the test rows, and so does {key}. Leave one out.", "study.splits"
            )
        if can_fold:
            return _folded(given, request, factory, candidate)
    elif not (given or own or request.repeated) and can_fold and _is_tested(factory):
        rows = len(data.train) + len(data.val) + len(data.test)
        for count in (count for most, count in _SPLITS_BY_ROWS.items() if rows <= most):
            try:
                return _folded(count, request, factory, candidate)
            except UserError as error:
                warning = f"the data cannot be divided into {count} splits, so this uses fewer"
                factory.warnings[f"{warning}: {error}"] = None
    # Splits of data that cannot be divided otherwise still have their own tuning.
    return OuterSplits([[] for _ in range(given or 1)], None, len(data.test) or len(data.val))


def _is_changed(data: Mapping[str, object], name: str) -> bool:
    return name in data and data[name] != getattr(Splitting, name)


def _is_tested(factory: TrialFactory) -> bool:
    trainer = factory.first.spec.trainer
    is_whole = not (trainer.overfit or trainer.all_rows or trainer.init_from)
    return bool(len(factory.data.test)) and trainer.score_test and is_whole


def _folded(count: int, request: Request, factory: TrialFactory, own: Sequence[str]) -> OuterSplits:
    splits = [[f"data.test_folds={count}", f"data.test_fold={k}"] for k in range(count)]
    found = [factory.resolve([*request.fixed, *map(parse, [*own, *x])]) for x in splits]
    settings, tests = found[0][0].spec.data, [data.test for _, data in found]
    rows = len(tests[0]) if settings.get("test_path") else sum(map(len, tests))
    return OuterSplits(
        splits, None if settings["split"] == "time" else settings["split_seed"], rows
    )


def require_one_data_set(candidates: Mapping[str, SourcedData]) -> None:
    """Refuse candidates that are different data sets."""
    (first, one), *others = candidates.items()
    for name, other in others:
        if are_different(one, other):
            raise UserError(
                f"{first} and {name} are different data sets, so their scores cannot be compared. "
                "Give each as one of study.tasks."
            )


def are_different(one: SourcedData, other: SourcedData) -> bool:
    """Whether two data sets come from different sources, and hold out different targets."""
    is_other_source = any(one[0].get(key) != other[0].get(key) for key in _SOURCE)
    return is_other_source and not have_same_answers(one[1], other[1])


def have_same_answers(a: Dataset, b: Dataset) -> bool:
    """Whether two data sets hold out the same targets, as two sets of features for them do."""
    one, other = _answers(a), _answers(b)
    if one.shape != other.shape or one.dtype.kind != other.dtype.kind:
        return False
    if one.dtype.kind != "f":
        return bool((one == other).all())
    return bool(np.allclose(one, other, atol=1e-5 * one.std()))


def _answers(data: Dataset) -> Array:
    targets = np.asarray((data.test if len(data.test) else data.val).targets)
    if isinstance(data.task, Classification):
        return np.array(data.task.classes)[targets]
    return data.task.actual(targets) if isinstance(data.task, Regression) else targets
