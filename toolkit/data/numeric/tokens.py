"""Examples that are sequences of token ids."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from toolkit.backend import IGNORED, Array
from toolkit.data.array_tasks import TokenLabels
from toolkit.data.numeric.preparation import ArrayPreparation
from toolkit.data.preparation import Preparation, Reading
from toolkit.data.targets import MAX_CLASSES
from toolkit.errors import UserError


@dataclass(frozen=True)
class TokenPreparation(Preparation):
    """Sequences of `length` ids below `tokens`, which reach the model as they are."""

    kind = "tokens"
    options = ArrayPreparation.options

    length: int
    tokens: int

    @classmethod
    def of(cls, inputs: Array, tokens: int) -> "TokenPreparation":
        if inputs.ndim != 2:
            raise UserError(f"needs ids of shape [N, length], got {inputs.shape}.", "num_tokens")
        found = cls(inputs.shape[1], tokens)
        found.require_ids(inputs[:])
        return found

    def require_ids(self, ids: Array) -> None:
        if (wrong := (ids < 0) | (ids >= self.tokens) | (ids % 1 != 0)).any():
            raise UserError(
                f"token ids must be whole numbers from 0 to {self.tokens - 1}, and row "
                f"{wrong.any(axis=1).argmax()} has {ids[wrong][0]}. Correct it or num_tokens."
            )

    def read(self, source: Any, targets: bool = False, **options: Any) -> Reading:
        as_numbers = ArrayPreparation((self.length,), (0.0,), (1.0,), 0.0, 1.0, usual=())
        found = as_numbers.read(source, targets, **options)
        self.require_ids(found.compact)
        return Reading(found.compact, found.targets)

    def expand(self, compact: Array) -> Array:
        return compact.astype(np.int64)

    def sizes(self) -> dict[str, Any]:
        return {"num_tokens": self.tokens}


def token_labels(inputs: Array, targets: Array, tokens: int) -> TokenLabels:
    """The task of targets that have a label for each position, or `IGNORED`."""
    known = targets != IGNORED
    if not known.any() or targets[known].min() < 0 or targets.max() >= max(tokens, MAX_CLASSES):
        raise UserError(
            f"expected a label from 0 to {max(tokens, MAX_CLASSES) - 1:,} for each position, or "
            f"{IGNORED} where there is none. These run from {targets.min()} to {targets.max()}."
        )
    follows = (targets[:, :-1] == inputs[:][:, 1:])[known[:, :-1]]
    is_next = bool(follows.size and follows.all() and targets.max() < tokens)
    return TokenLabels(targets.shape[1:], tokens if is_next else int(targets.max()) + 1, is_next)
