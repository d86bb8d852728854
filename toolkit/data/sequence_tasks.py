"""Tasks whose answer is a sequence. Targets are [N, length], padded with `IGNORED`."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from toolkit.backend import Array, Shape, to_host
from toolkit.data.array_tasks import ArrayRegression, RawOutputs, TokenLabels, require_causal
from toolkit.data.tasks import Classification, Direction, Regression, Task
from toolkit.errors import UserError, listing
from toolkit.metrics import sequences
from toolkit.settings import with_tuples


@dataclass(frozen=True)
class NextToken(Task):
    """Language modelling: each position predicts the next character of `vocabulary`.

    Where examples are prompts with answers, `separator` closes a prompt and `end` an answer.
    `context` is the length that the model is trained on.
    """

    vocabulary: str
    context: int
    separator: str = ""
    end: str = ""
    name = "sequence"
    loss = "cross_entropy"
    model = "transformer"

    @property
    def outputs(self) -> int:
        return len(self.vocabulary)

    @property
    def classes(self) -> tuple[str, ...]:
        return tuple(self.vocabulary)

    @property
    def metrics(self) -> Mapping[str, Direction]:
        if self.end:
            return {"exact_match": "max", "accuracy": "max"}
        return {"loss": "min", "accuracy": "max"}

    def describe(self) -> str:
        return f"the next of {self.outputs} tokens"

    def predict(self, outputs: Array) -> Array:
        return to_host(outputs.argmax(axis=-1))

    def score(self, predictions: Array, targets: Array) -> Mapping[str, float | None]:
        """Score tokens that were predicted with teacher forcing.

        A causal model's greedy answer is exact if and only if each of those tokens is right.
        """
        exact = sequences.exact_match(targets, predictions) if self.end else None
        return {"exact_match": exact, "accuracy": sequences.token_accuracy(targets, predictions)}

    def output_shape(self, inputs: Array) -> tuple[int | None, ...]:
        return *inputs.shape, self.outputs

    def sizes(self, example: Shape) -> dict[str, Any]:
        return {"input_shape": example, "num_tokens": self.outputs, "out_features": self.outputs}

    def check(self, forward: Callable[[Array], Array], inputs: Array) -> None:
        require_causal(forward, inputs, self.outputs)

    def encode(self, text: str) -> list[int]:
        """The tokens of a text, all of whose characters must be in the vocabulary."""
        if unknown := sorted(set(text) - set(self.vocabulary)):
            raise UserError(
                f"the model has no token for {listing(map(repr, unknown))}. It knows: "
                f"{self.vocabulary!r}."
            )
        return [self.vocabulary.index(character) for character in text]

    def decode(self, tokens: Sequence[int]) -> str:
        return "".join(self.vocabulary[token] for token in tokens)


@dataclass(frozen=True)
class Transcription(Task):
    """Reading a string from frames [N, T, features], as with CTC.

    Class 0 is the blank, and class k is `alphabet[k − 1]`.
    """

    alphabet: str
    name = "transcription"
    loss = "ctc"
    model = "cnn_1d"

    @property
    def outputs(self) -> int:
        return len(self.alphabet) + 1

    @property
    def metrics(self) -> Mapping[str, Direction]:
        return {"cer": "min", "exact_match": "max"}

    def describe(self) -> str:
        return f"lines of the characters {self.alphabet}"

    def predict(self, outputs: Array) -> Array:
        return to_host(outputs.argmax(axis=-1))

    def score(self, predictions: Array, targets: Array) -> Mapping[str, float | None]:
        return sequences.transcription_scores(targets, map(collapse, predictions))

    def output_shape(self, inputs: Array) -> tuple[int | None, ...]:
        return len(inputs), None, self.outputs

    def decode(self, labels: Iterable[int]) -> str:
        """The text of a sequence of classes, without its blanks and padding."""
        return "".join(self.alphabet[k - 1] for k in labels if k > 0)


def task_from_json(stored: Mapping[str, Any]) -> Task:
    """Rebuild a task of any kind from what its `to_json` gave."""
    of_arrays = ArrayRegression, TokenLabels, RawOutputs
    kinds = {x.name: x for x in (Classification, Regression, NextToken, Transcription, *of_arrays)}
    fields = with_tuples(stored)
    if (name := fields.pop("name")) not in kinds:
        raise UserError(f"this version cannot load a model for the task '{name}'.")
    task: Task = kinds[str(name)](**fields)
    return task


def collapse(path: Array) -> list[int]:
    """Greedy CTC decoding of each frame's best class: merge repeats, then drop blanks."""
    labels: list[int] = path[(np.diff(path, prepend=0) != 0) & (path != 0)].tolist()
    return labels
