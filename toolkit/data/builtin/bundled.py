"""The small data sets that ship inside scikit-learn."""

import importlib.util
from pathlib import Path

import numpy as np

from toolkit.backend import Array
from toolkit.data.dataset import Dataset
from toolkit.data.numeric.dataset import from_arrays
from toolkit.data.splits import Splitting
from toolkit.data.tasks import Transform
from toolkit.errors import UserError
from toolkit.settings import spread


def _read(name: str, delimiter: str | None = None) -> Array:
    """Read one of scikit-learn's files without importing it, which takes longer than a run."""
    spec = importlib.util.find_spec("sklearn")
    if spec is None or spec.origin is None:
        raise UserError("this data set ships with scikit-learn. Run: pip install scikit-learn")
    file = Path(spec.origin).parent / "datasets" / "data" / name
    return np.loadtxt(file, delimiter=delimiter, encoding="ascii")


def digit_images() -> tuple[Array, Array]:
    """The digits as images [1797, 8, 8, 1] with values from 0 to 16, and their labels."""
    table = _read("digits.csv.gz", ",")
    return table[:, :-1].reshape(-1, 8, 8, 1), table[:, -1].astype(np.int64)


@spread(Splitting)
def digits(*, splitting: Splitting, scale_inputs: bool = True) -> Dataset:
    """Load scikit-learn's 1,797 handwritten digits (Alpaydin and Kaynak 1998), in 10 classes.

    The images have the shape `[8, 8, 1]`.

    Args:
        splitting: The fields of `Splitting`.
        scale_inputs: Whether to standardise the pixels, which otherwise run from 0 to 16.
    """
    return from_arrays(
        *digit_images(), task="classification", scale_inputs=scale_inputs, **vars(splitting)
    )


@spread(Splitting)
def diabetes(
    *,
    splitting: Splitting,
    scale_inputs: bool = True,
    scale_target: bool = True,
    target_transform: Transform | None = None,
) -> Dataset:
    """Load scikit-learn's diabetes regression data (Efron et al. 2004).

    The target is the disease progression of 442 patients, and the inputs are ten measurements.

    Args:
        splitting: The fields of `Splitting`.
        scale_inputs: Whether to standardise each feature.
        scale_target: Whether to standardise the target.
        target_transform: `"log"` or `"log1p"`, to train on that function of the target.
            Predictions and metrics stay in the original units.
    """
    inputs, targets = _read("diabetes_data_raw.csv.gz"), _read("diabetes_target.csv.gz")
    settings = {"scale_inputs": scale_inputs, "scale_target": scale_target, **vars(splitting)}
    settings |= {"target_transform": target_transform}
    return from_arrays(inputs, targets, task="regression", target_names=["progression"], **settings)
