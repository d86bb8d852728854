"""Which tasks each loss suits, and the form in which it wants outputs and targets."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any, Literal, TypeAlias

from toolkit import ops
from toolkit.autodiff import Operand, value_of
from toolkit.backend import IGNORED, Array, namespace
from toolkit.losses import alignment, categorical, pointwise, statistical
from toolkit.losses.links import Outputs

Scores: TypeAlias = Literal["logits", "log_odds", "shares"]
"""What a classifier's outputs mean under a loss: logits, one-vs-rest log-odds, or probabilities."""


def _as_given(outputs: Operand, targets: Array, settings: Mapping[str, Any]) -> tuple[Any, ...]:
    return outputs, targets


def _one_hot(outputs: Operand, targets: Array, settings: Mapping[str, Any]) -> tuple[Any, ...]:
    """Turn labels into one-hot targets. Other targets stay as they are."""
    if targets.dtype.kind in "iu":
        targets = categorical.one_hot(targets, outputs.shape[-1])
    return outputs, targets


def _signs(outputs: Operand, targets: Array, settings: Mapping[str, Any]) -> tuple[Any, ...]:
    """Turn labels into targets of +1 and −1."""
    return outputs, 2 * _one_hot(outputs, targets, settings)[1] - 1


def _sigmoids(outputs: Operand, targets: Array, settings: Mapping[str, Any]) -> tuple[Any, ...]:
    """Give one-hot targets, and turn the outputs into probabilities if the loss takes those."""
    scores = ops.sigmoid(outputs) if settings["inputs"] == "probs" else outputs
    return _one_hot(scores, targets, settings)


def _softmax(outputs: Operand, targets: Array, settings: Mapping[str, Any]) -> tuple[Any, ...]:
    """Turn the outputs into probabilities or log-probabilities, whichever the loss takes."""
    return (ops.softmax if settings["inputs"] == "probs" else ops.log_softmax)(outputs), targets


def _distributions(
    outputs: Operand, targets: Array, settings: Mapping[str, Any]
) -> tuple[Any, ...]:
    """Give log-probabilities and one-hot targets."""
    return _one_hot(ops.log_softmax(outputs), targets, settings)


def _alignments(outputs: Operand, targets: Array, settings: Mapping[str, Any]) -> tuple[Any, ...]:
    """Give the arguments of CTC: log-probabilities, targets, and the lengths of both."""
    frames = namespace(value_of(outputs)).full(len(outputs), outputs.shape[1])
    return ops.log_softmax(outputs), targets, frames, (targets != IGNORED).sum(axis=1)


def _by_level(outputs: Operand, targets: Array, settings: Mapping[str, Any]) -> tuple[Any, ...]:
    """Turn a block of outputs for each quantile into [N, targets, quantiles]."""
    blocks = ops.reshape(outputs, (len(outputs), -1, targets.shape[1]))
    return ops.swapaxes(blocks, 1, 2), targets[..., None]


def _with_variance(
    outputs: Operand, targets: Array, settings: Mapping[str, Any]
) -> tuple[Any, ...]:
    """Give the mean, the targets and the variance, whose logarithm is the second block."""
    mean, logs = ops.split(outputs, 2, axis=1)
    return mean, targets, ops.exp(logs)


@dataclass(frozen=True)
class Form:
    """How a run calls a loss: the `tasks` that it suits, and how to make its arguments.

    `arguments` makes the loss's positional arguments. The runner supplies those in `given`.
    """

    tasks: tuple[str, ...]
    arguments: Callable[[Operand, Array, Mapping[str, Any]], tuple[Any, ...]] = _as_given
    given: tuple[str, ...] = ("input", "target")
    by_label: bool = False
    """Whether the mean divides by the weight of the labels, and not by the examples."""
    scores: Scores = "logits"
    outputs: Callable[[Mapping[str, Any]], Outputs] = lambda settings: Outputs()
    """What a regression's outputs mean, given the loss's settings."""


def _log_link(settings: Mapping[str, Any]) -> Outputs:
    return Outputs(link="log")


def _quantiles(settings: Mapping[str, Any]) -> Outputs:
    levels = statistical.rising_levels(settings["quantiles"])
    return Outputs(len(levels), quantiles=levels)


def _normal(settings: Mapping[str, Any]) -> Outputs:
    return Outputs(2, normal=True)


_AMOUNTS = ("regression",)
_NUMBERS, _CLASSES = ("regression", "classification"), ("classification",)
_LABELS = ("classification", "sequence")

FORMS: dict[Callable[..., Operand], Form] = {
    categorical.cross_entropy: Form(_LABELS, by_label=True),
    categorical.nll: Form(_LABELS, _softmax, by_label=True),
    pointwise.mse: Form(_NUMBERS, _one_hot, scores="shares"),
    pointwise.mae: Form(_NUMBERS, _one_hot, scores="shares"),
    pointwise.huber: Form(_NUMBERS, _one_hot, scores="shares"),
    pointwise.hinge: Form(_CLASSES, _signs),
    pointwise.bce: Form(_CLASSES, _sigmoids, scores="log_odds"),
    pointwise.focal: Form(_CLASSES, _one_hot, scores="log_odds"),
    pointwise.kl_div: Form(_CLASSES, _distributions, ("input", "target", "log_target")),
    statistical.poisson: Form(
        _AMOUNTS, given=("input", "target", "log_input", "full", "eps"), outputs=_log_link
    ),
    statistical.tweedie: Form(_AMOUNTS, given=("input", "target", "log_input"), outputs=_log_link),
    statistical.quantile: Form(_AMOUNTS, _by_level, outputs=_quantiles),
    statistical.gaussian_nll: Form(
        _AMOUNTS, _with_variance, ("input", "target", "var"), outputs=_normal
    ),
    alignment.ctc: Form(
        ("transcription",),
        _alignments,
        ("log_probs", "targets", "input_lengths", "target_lengths", "blank"),
    ),
}
