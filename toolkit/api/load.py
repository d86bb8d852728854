"""Loading a trained model from Python."""

import os
from typing import Literal

from toolkit.inference.model import TrainedModel
from toolkit.settings import Natural, checked
from toolkit.storage.stored_run import StoredRun
from toolkit.tracking.lookup import find_run


@checked
def load(
    run: str | os.PathLike[str],
    *,
    checkpoint: Literal["best", "last"] = "best",
    trust_code: bool = False,
    backend: Literal["numpy", "cupy"] = "numpy",
    device: Natural = 0,
) -> TrainedModel:
    """Load the trained model of a run, for prediction, evaluation or export.

    Args:
        run: The run's folder, its `RunResult`, or a prefix of its MLflow run id.
        checkpoint: Which weights to load: `"best"`, by the monitored metric, or `"last"`.
        trust_code: Whether to import code that the run names and that is not built in, such as
            your own model class. Without it such a run is refused. Set it only for a run that
            you trust.
        backend: Where to predict: `"numpy"` on the CPU, or `"cupy"` on a GPU. It need not be the
            backend that the run was trained on.
        device: The index of the GPU, with `backend="cupy"`.

    Returns:
        A `TrainedModel`.
    """
    stored = StoredRun(find_run(run), trust_code)
    return TrainedModel(stored, checkpoint, backend=backend, device=device)
