"""A data set from a file of rows and columns. PyArrow is imported only when a file is read.

`formats` reads a file into a `Sheet`, `parsing` reads a column's cells as numbers or dates, and
`features` fits and encodes the columns. `training.examples` runs these steps for a new table, and
`TablePreparation.read` for the rows that a trained model gets.
"""

from collections.abc import Sequence
from dataclasses import asdict

from toolkit.data.dataset import Dataset, Examples
from toolkit.data.files.cache import cached
from toolkit.data.files.paths import existing
from toolkit.data.preparation import Preparation
from toolkit.data.splits import Splitting
from toolkit.data.tables.preparation import TablePreparation
from toolkit.data.tables.settings import Choices, Dialect, Roles
from toolkit.data.targets import TaskName
from toolkit.data.tasks import Transform
from toolkit.settings import spread


@spread(Splitting)
@spread(Choices)
@spread(Dialect)
def table(
    path: str,
    target: str | Sequence[str],
    *,
    task: TaskName | None = None,
    choices: Choices,
    dialect: Dialect,
    val_path: str | None = None,
    test_path: str | None = None,
    splitting: Splitting,
    split_by: str | None = None,
    sample_weight: str | None = None,
    scale_target: bool = True,
    target_transform: Transform | None = None,
    cache: bool = True,
    fitted: Preparation | None = None,
) -> Dataset:
    """Load a table from a CSV, Parquet, spreadsheet, JSON Lines, ARFF or LIBSVM file.

    The format and each column's type are detected. By default numbers are standardised, missing
    numbers are filled with the median and flagged, categories are one-hot encoded, and dates
    become calendar features. Columns are given by name, or by index from 0.

    Args:
        path: The file, which may be compressed.
        target: The column to predict, or several numeric columns. Rows without it are left out.
        task: `"classification"` or `"regression"`. `None` chooses classification for text, and for
            integers with at most 20 distinct values that repeat.
        choices: The fields of `Choices`.
        dialect: The fields of `Dialect`.
        val_path: A file with the validation split, in place of `val_fraction`.
        test_path: A file with the test split, in place of `test_fraction`.
        splitting: The fields of `Splitting`.
        split_by: The column of groups for `split="group"`, or of times for `split="time"`.
        sample_weight: A column of weights. Training rows are sampled in proportion to them.
        scale_target: Whether to standardise a regression target.
        target_transform: `"log"` or `"log1p"`, to train on that function of a regression target.
            Predictions and metrics stay in the original units.
        cache: Whether to keep the preprocessed table in the disk cache, and to load it from there.
        fitted: The preprocessing of an earlier run, to reuse instead of fitting it again. The
            toolkit passes it when it resumes or fine-tunes a run.
    """
    paths = {"path": path, "val_path": val_path, "test_path": test_path}
    files = {key: existing(each, key) for key, each in paths.items() if each is not None}
    roles = Roles(target, split_by, sample_weight, task, scale_target, target_transform)
    earlier = fitted if isinstance(fitted, TablePreparation) else None

    def prepare() -> Examples:
        from toolkit.data.tables.training import examples

        return examples(files, roles, dialect, choices, splitting, earlier)

    if not cache:
        return prepare().dataset()
    settings = {
        # Notes name the files.
        "table": {key: file.name for key, file in files.items()},
        "groups": [asdict(each) for each in (roles, dialect, choices, splitting)],
        "fitted": earlier and earlier.to_json(),
    }
    return cached(files.values(), settings, prepare)
