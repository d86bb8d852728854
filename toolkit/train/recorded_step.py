"""A small model's forward and backward pass, recorded once and then replayed.

In a step of a hundred microseconds, the Python around the kernels takes longer than they do.
"""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from toolkit.autodiff import Tape, Tensor
from toolkit.backend import Array
from toolkit.backend.recording import Recording, recording
from toolkit.nn.mode import TrainingPass
from toolkit.nn.module import Module, members


@dataclass(frozen=True)
class RecordedStep:
    """The kernel calls of one pass, for batches of one shape. They give an ordinary pass's bits.

    Put a batch in `inputs` and replay `forward`, then fill `output_gradients` for `backward`.
    """

    inputs: Array
    outputs: Tensor
    output_gradients: Array
    forward: Recording
    backward: Recording


def changing_layers(model: Module) -> list[str]:
    """Name the layers that are not `static`. Each class must say so, as a subclass may differ."""
    kind: Any = Callable
    layers = [each for _, each in members(model, kind)]
    changing = [each for each in layers if not vars(type(each)).get("static", False)]
    return [getattr(each, "__name__", type(each).__name__) for each in changing]


def record(model: Module, batch: Array, buffers: Mapping[Tensor, Array]) -> RecordedStep | None:
    """Record a pass that writes into the gradient `buffers`.

    It is None if any op cannot be recorded, or if a replay does not give what the model does.
    """
    inputs = np.zeros_like(batch)
    with Tape() as tape, TrainingPass(0, 0), recording() as forward:
        outputs = model(inputs)
    if not (forward.is_complete and _is_traceable(tape, inputs, outputs, model)):
        return None
    output_gradients = np.zeros_like(outputs.data)
    with recording() as backward:
        tape.backward({outputs: output_gradients}, buffers)
    inputs[...] = batch
    forward.replay()
    with TrainingPass(0, 0):
        is_faithful = backward.is_complete and np.array_equal(outputs.data, model(batch))
    made = RecordedStep(inputs, outputs, output_gradients, forward, backward)
    return made if is_faithful else None


def _is_traceable(tape: Tape, inputs: Array, outputs: Any, model: Module) -> bool:
    """Whether each operand is the batch, a parameter or an op's result.

    What NumPy made from them would go stale, and a last layer of zeros hides that in the outputs.
    """
    known = {*dict(model.named_parameters()).values(), *(each.result for each in tape.records)}
    operands = [outputs, *(arg for each in tape.records for arg in each.args)]
    return all(
        each in known if isinstance(each, Tensor) else np.may_share_memory(each, inputs)
        for each in operands
        if isinstance(each, Tensor | np.ndarray)
    )
