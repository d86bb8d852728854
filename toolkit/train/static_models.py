"""Static models, which promise to do the same for every batch, and their recorded programs."""

import warnings
from collections.abc import Callable
from typing import Any

import numpy as np

from toolkit.autodiff import value_of
from toolkit.backend import Array
from toolkit.backend.recording import Arena, Recording, current_recording, sealed
from toolkit.errors import KernelWarning
from toolkit.nn.module import Module, Weights, members


def changing_layers(model: Module) -> list[str]:
    """Name the layers that are not `static`. Each class must say so, as a subclass may differ."""
    kind: Any = Callable
    layers = [each for _, each in members(model, kind)]
    changing = [each for each in layers if not vars(type(each)).get("static", False)]
    return [getattr(each, "__name__", type(each).__name__) for each in changing]


class ProgramStore:
    """The keeper of one static model's `programs`, which share their memory.

    A key has None where no program could be recorded.
    """

    def __init__(self, model: Module, weights: Weights) -> None:
        self.model, self._weights = model, weights
        self.is_off = False
        self.forget()

    def forget(self) -> None:
        """Drop all programs, since the model may have been changed."""
        self.programs: dict[Any, Any] = {}
        self._arena = Arena()

    def give_up(self) -> None:
        """Record no more, since a replay has differed from the model's own code."""
        self.is_off = True
        self.forget()
        warnings.warn(
            f"{type(self.model).__name__} says `static = True`, but a replay of its step differs "
            "from its own code. Perhaps it changes from step to step in Python. It runs eagerly.",
            KernelWarning,
            stacklevel=2,
        )

    def start(self, key: Any, step: int = 0) -> Recording:
        """Make a recording, for a key that has no program until it is given one."""
        kind: Any = np.ndarray | np.generic
        own = [each for _, each in members(self.model, kind)]
        self.programs[key] = None
        flats = self._weights.params.flat, self._weights.statistics.flat
        return Recording(self._arena, step, [*flats, *own])

    def outputs_of(self, inputs: Array) -> Any:
        """Run the model within a recording. None means that it cannot be run so."""
        recording = current_recording()
        assert recording
        try:
            outputs = self.model(sealed(inputs))
        except Exception:  # It may write to its inputs. Any real error shows in the eager pass.
            return None
        recording.check(value_of(outputs))
        return outputs

    def may_keep(self, recording: Recording) -> bool:
        """Say whether a recording is complete. If not, the memory that it took is let go."""
        if not recording.is_complete:
            self._arena = Arena()
        return recording.is_complete
