"""The model from config, and a trial pass that shows its faults before any run is begun."""

from collections.abc import Sequence
from typing import Any

from toolkit.autodiff import Tape, Tensor
from toolkit.autodiff.gradient import require_scalar
from toolkit.backend import Backend
from toolkit.data import Dataset
from toolkit.errors import UserError, under
from toolkit.losses.objective import Term
from toolkit.nn import Module, Parameter
from toolkit.nn.mode import TrainingPass
from toolkit.runner.components import Component
from toolkit.runner.layers import Config

_TRIAL_EXAMPLES = 2


def build_model(values: Any, data: Dataset) -> tuple[Module, Config]:
    sizes = data.task.sizes(data.train.inputs.shape[1:])
    with under("model"):
        component = Component.read(values, sizes)
        model = component(**sizes)
        if not isinstance(model, Module):
            raise UserError(
                f"must give a toolkit.nn.Module, got {type(model).__name__}.", "_target_"
            )
        if not any(True for _ in model.named_parameters()):
            raise UserError("has no parameters. Keep layers in its attributes, lists or dicts.")
    return model, component.config


def rehearse(model: Module, terms: Sequence[Term], data: Dataset, backend: Backend) -> int:
    """Run model and loss on a few examples. Returns the multiply-adds for each example."""
    sample = data.train[:_TRIAL_EXAMPLES]
    inputs, targets = backend.to_device(sample.inputs), backend.to_device(sample.targets)
    with Tape() as tape, TrainingPass(0, 0):
        with under("model"):
            outputs = model(inputs)
            _check_outputs(outputs, data.task.output_shape(inputs))
        work = sum(
            result.size * arg.size // arg.shape[0]
            for _, result, args, _ in tape.records
            for arg in args
            if isinstance(arg, Parameter) and arg.ndim >= 2
        )
        for term in terms:
            with under("loss"):
                value, _ = term.total(outputs, targets, len(sample))
                require_scalar(value)
                if not isinstance(value, Tensor):
                    raise UserError(
                        f"{term.name} does not depend on the model. Work it out from the outputs, "
                        "not from their .data."
                    )
    return work // len(sample)


def _check_outputs(outputs: Any, expected: tuple[int | None, ...]) -> None:
    if not isinstance(outputs, Tensor):
        raise UserError(
            f"must return a tensor that its parameters went into, got {type(outputs).__name__}."
        )
    sizes = zip(outputs.shape, expected, strict=False)
    if outputs.ndim != len(expected) or any(want not in (None, got) for got, want in sizes):
        raise UserError(
            f"gives shape {outputs.shape} for {expected[0]} examples, and this data needs "
            f"{str(expected).replace('None', 'any')}. Take out_features as an argument, and end on "
            "it."
        )
