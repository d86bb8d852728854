"""The dry run: model and loss on two examples, which shows their faults before a run begins."""

import re
import traceback
import warnings
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from toolkit.autodiff import Tape, Tensor
from toolkit.autodiff.gradient import require_scalar
from toolkit.autodiff.tape import Record
from toolkit.backend import IGNORED, Array, Backend, random
from toolkit.build.parts import RunParts
from toolkit.build.sections.loss import is_custom_loss
from toolkit.data import Dataset
from toolkit.errors import UserError, under
from toolkit.losses import ctc
from toolkit.losses.objective import TargetLoss
from toolkit.nn import Module, Sequential
from toolkit.nn.mode import TrainingPass
from toolkit.scoring.heads import Head

_EXAMPLES = 2
_HOST_MEETS_DEVICE = ("Unsupported type <class 'numpy.ndarray'>", "Implicit conversion to a NumPy")


class Cost(NamedTuple):
    """The work and the memory of one example's forward pass, and warnings about the loss."""

    multiply_adds: int
    values: int
    warnings: tuple[str, ...] = ()


def dry_run(parts: RunParts, backend: Backend) -> Cost:
    """Run the model and the loss on a few examples, and raise a UserError for what is wrong."""
    model, terms, data, augment = parts.model, parts.terms, parts.data, parts.augment
    sample = data.train[:_EXAMPLES]
    inputs, targets = backend.to_device(sample.inputs), backend.to_device(sample.targets)
    if augment:
        inputs, targets = augment(inputs, targets, 0)
    with Tape() as tape, TrainingPass(0, 0):
        with under("model"), _explained():
            outputs = model(inputs)
            is_ensemble = isinstance(outputs, Tensor) and terms[0].members(outputs)
            # In training, the user's own loss may take more than predictions.
            head = None if is_custom_loss(terms) else parts.scorer.head
            _check_outputs(model, outputs[:, 0] if is_ensemble else outputs, inputs, head)
        work = sum(map(multiply_adds, tape.records))
        values = inputs.size + sum(record.result.size for record in tape.records)
        of_model = len(tape.records)
        for term in terms:
            with under("loss"), _explained():
                value, _ = term.total(outputs, targets, len(sample))
                require_scalar(value)
                if not isinstance(value, Tensor):
                    raise UserError(
                        f"{term.name} does not depend on the model. Work it out from the outputs, "
                        "not from their .data."
                    )
    with under("model"):
        if is_ensemble or head is None:  # Outside training, an ensemble has merged its members.
            _check_outputs(model, Tensor(model(inputs)), inputs, parts.scorer.head)
        data.task.check(model, inputs)
        if parts.spec.backend.name == "cupy":
            _check_tokens(model, data, backend)
        if any(
            isinstance(term, TargetLoss)
            and term.function is ctc
            and not term.settings["zero_infinity"]
            for term in terms
        ):
            _check_frames(outputs.shape[1], data)
    if any(metric.is_custom for metric in parts.scorer.extra.values()):
        _try_metrics(parts)
    return Cost(
        work // len(sample), values // len(sample), _broadcasts(parts, tape.records[of_model:])
    )


def _broadcasts(parts: RunParts, records: Sequence[Record]) -> tuple[str, ...]:
    """A warning if the loss broadcasts a model's one output over several values an example."""
    for record in records if parts.scorer.head.width == 1 and parts.terms[0].by_example else ():
        shapes = [each.shape for each in record.args if isinstance(each, Tensor)]
        if (shape := record.result.shape)[1:] > (1,) and (shape[0], 1) in shapes:
            return (
                f"the loss broadcasts the model's one output over {shape[1]} values. If each is to "
                "have its own, declare them with @losses.predicts(outputs=N). Outputs and targets "
                "are both [examples, 1].",
            )
    return ()


def _try_metrics(parts: RunParts) -> None:
    """Call the user's own metrics on the validation targets, with outputs that are made up."""
    if not parts.terms[0].by_example:
        return
    scorer = replace(parts.scorer, calibrates=False)
    targets = (parts.data.val or parts.data.train).targets
    outputs = random.uniform(random.key(0, "outputs"), (len(targets), scorer.head.width))
    with under("trainer.metrics"), warnings.catch_warnings(action="ignore"):
        try:
            scorer.score(scorer.predictions(scorer.reduce(outputs), targets))
        except UserError:
            raise
        except (ValueError, TypeError, IndexError, ArithmeticError) as error:
            raise UserError(
                f"a metric of your own fails: {str(error).rstrip('. ')}. It gets the targets and "
                "the predictions in your own labels or units. For probabilities, set its `takes`."
            ) from error


@contextmanager
def _explained() -> Iterator[None]:
    """Report the misuse of a tensor or an op with the user's line. Other faults pass through."""
    try:
        yield
    except UserError:
        raise
    except (AttributeError, TypeError, ValueError, IndexError) as error:
        frames = list(traceback.walk_tb(error.__traceback__))
        modules = [frame.f_globals.get("__name__", "") for frame, _ in frames]
        own = [
            each
            for each, module in zip(frames, modules, strict=True)
            if module.partition(".")[0] not in ("toolkit", "numpy", "cupy")
        ]
        in_op = any(module.startswith(("toolkit.ops", "toolkit.autodiff")) for module in modules)
        mixes = any(text in str(error) for text in _HOST_MEETS_DEVICE)
        # The batch itself is a plain array, on which PyTorch's names fail inside NumPy.
        of_array = isinstance(getattr(error, "obj", None), Tensor | np.ndarray)
        of_pytorch = re.search(r"keyword argument '(keep)?dim'", str(error))
        if not own or not (mixes or in_op or of_array or of_pytorch):
            raise
        frame, line = own[-1]
        fix = (
            "A NumPy array cannot meet one on the GPU: pass it through ops.constant_like(array, x)."
            if mixes
            else "Tensors follow NumPy's shapes and names (axis, keepdims, reshape, swapaxes), and "
            "toolkit.ops has the rest."
        )
        raise UserError(
            f"{Path(frame.f_code.co_filename).name}, line {line}: {str(error).rstrip('. ')}. {fix}"
        ) from error


def _check_tokens(model: Module, data: Dataset, backend: Backend) -> None:
    """Try the lowest and the highest token: a step on a GPU lets a bad index wrap around."""
    for tokens in (split.inputs for split in (data.train, data.val, data.test)):
        if isinstance(tokens, np.ndarray) and tokens.dtype.kind in "iu" and tokens.size:
            axes = tuple(range(1, tokens.ndim))
            model(backend.to_device(tokens[[tokens.min(axes).argmin(), tokens.max(axes).argmax()]]))


def _check_frames(frames: int, data: Dataset) -> None:
    """Refuse too few frames. CTC needs one for each label, and one between equal neighbours."""
    targets = np.concatenate([split.targets for split in (data.train, data.val, data.test)])
    labelled = targets != IGNORED
    repeats = labelled[:, 1:] & (targets[:, 1:] == targets[:, :-1])
    if frames < (needed := (labelled.sum(axis=1) + repeats.sum(axis=1)).max()):
        raise UserError(
            f"gives {frames} frames, and some lines need {needed}, so their loss would be "
            "infinite. Use a smaller stride, or skip them with loss.zero_infinity=true."
        )


def multiply_adds(record: Record) -> int:
    """The number of multiply-adds in the matrix products of one recorded op."""
    if record.name in ("gru_steps", "lstm_steps"):
        return int(record.args[0].size * record.args[1].shape[1])
    if record.name in ("dense", "convolve"):
        return int(record.result.size * record.args[1].size // len(record.args[1]))
    return int(record.result.size * record.args[0].shape[-1]) if record.name == "matmul" else 0


def _check_outputs(model: Module, outputs: Any, inputs: Array, head: Head | None) -> None:
    if not isinstance(outputs, Tensor):
        fix = " Join its parts with ops.concatenate." * isinstance(outputs, tuple | list | dict)
        found = type(outputs).__name__
        raise UserError(f"must return a tensor that its parameters went into, got {found}.{fix}")
    if head and not head.task.fits(outputs.shape, inputs, head.width):
        expected = (*head.task.output_shape(inputs)[:-1], head.width)
        fix = (
            "End model.layers on a linear without a size, after flatten if an axis is left over."
            if type(model) is Sequential
            else "Take out_features as an argument, and end on it."
        )
        raise UserError(
            f"gives shape {outputs.shape} for {expected[0]} examples, and this data needs "
            f"{str(expected).replace('None', 'any')}. {fix}"
        )
