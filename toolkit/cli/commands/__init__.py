"""The commands. Each is a module with a function `main(arguments)` that returns the exit status."""

from collections.abc import Sequence
from importlib import import_module

COMMANDS = {
    "train": "One run; with -m, a grid sweep. This is the default command",
    "tune": "Search hyperparameters for the best validation score",
    "compare": "Tune each candidate, score it with new seeds, and recommend one",
    "resume": "Finish a run, a sweep or a study that was stopped, or extend a run or a study",
    "replay": "Train a run again, and check that every step is identical",
    "refit": "Train the settings of a run, or the best of a study, anew on all rows",
    "eval": "Score a trained model, on its own test split or on other data",
    "predict": "Predictions for new examples, in their own labels and units",
    "export": "Write a trained model as ONNX, or its optimizer as optax or PyTorch code",
    "generate": "Continue a prompt with a trained sequence model",
    "gradcheck": "Check the gradient of the model and the loss by complex step",
    "lr-find": "Learning-rate range test, with a suggested rate and a plot",
    "runs": "List, filter and sort runs, as a table, CSV or JSON",
    "report": "Rebuild a study's report, judge it again, or write tables and figures for a paper",
    "sync": "Upload the runs, or the parts of them, that MLflow does not have yet",
    "ui": "Open the MLflow dashboard",
    "doctor": "Check the install, the GPU and MPI",
}


def run_command(command: str, arguments: Sequence[str]) -> int:
    """Run one of `COMMANDS`. Its module is imported only now, which keeps the others quick."""
    status: int = import_module(f"{__name__}.{command.replace('-', '_')}").main(arguments)
    return status
