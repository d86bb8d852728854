"""Static models, which promise to do the same for every batch, and their recorded programs."""

import warnings
import zlib
from collections.abc import Callable
from contextlib import nullcontext, suppress
from typing import Any

import numpy as np

from toolkit import ops
from toolkit.autodiff import Tape, value_of
from toolkit.backend import Array
from toolkit.backend.recording import Arena, Recording, current_recording, sealed
from toolkit.errors import KernelWarning
from toolkit.nn.mode import TrainingPass, training_pass
from toolkit.nn.module import Module, Weights, members


def changing_layers(model: Module) -> list[str]:
    """Name the layers that are not `static`. Each class must say so, as a subclass may differ."""
    kind: Any = Callable
    layers = [each for _, each in members(model, kind)]
    changing = [
        each for each in layers if not (vars(type(each)).get("static", False) or _is_op(each))
    ]
    return [getattr(each, "__name__", type(each).__name__) for each in changing]


def _is_ours(thing: Any) -> bool:
    return str(getattr(thing, "__module__", "")).startswith("toolkit.")


def _is_op(layer: Any) -> bool:
    return any(layer is getattr(ops, name) for name in ops.__all__)


class ProgramStore:
    """The recorded `programs` of one static model, which share their memory.

    A key has None where no program could be recorded.
    """

    def __init__(self, model: Module, weights: Weights) -> None:
        self.model, self._weights = model, weights
        self.is_off, self._recordings = False, list[Recording]()
        self._is_users = not all(_is_ours(type(x)) for _, x in members(model, Module))
        self.forget()

    def forget(self) -> None:
        """Drop all programs, since the model may have been changed."""
        for recording in self._recordings:
            # They refer back to their programs, whose memory must not wait for the collector.
            recording.preparations.clear()
            recording.functions.clear()
        self.programs: dict[Any, Any] = {}
        self._arena, self._recordings = Arena(), []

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
        self.programs[key] = None
        self._recordings.append(recording := Recording(self._arena, step, self._own_arrays()))
        return recording

    def outputs_of(self, inputs: Array) -> Any:
        """Run the model within a recording. None means that it cannot be run so."""
        recording, before = current_recording(), self._checksums()
        assert recording
        try:
            outputs = self.model(sealed(inputs))
        except Exception:  # It may write to its inputs. Any real error shows in the eager pass.
            return None
        recording.check(value_of(outputs))
        recording.is_complete &= self._checksums() == before
        if self._is_users and recording.is_complete:
            recording.is_complete = self._numbers_on_other_data(inputs) == recording.numbers
        return outputs

    def may_keep(self, recording: Recording) -> bool:
        """Say whether a recording is complete. If not, the memory that it took is let go."""
        if not recording.is_complete:
            recording.functions.clear()
            self._recordings.remove(recording)
            self._arena = self._arena if any(self.programs.values()) else Arena()
        return recording.is_complete

    def _own_arrays(self) -> list[Array]:
        kind: Any = np.ndarray | np.generic
        own = [each for _, each in members(self.model, kind)]
        return [self._weights.params.flat, self._weights.statistics.flat, *own]

    def _checksums(self) -> list[int]:
        """Checksum a user's model's arrays, to detect writes that a replay would miss."""
        return [zlib.crc32(np.ravel(x).data) for x in self._own_arrays()] if self._is_users else []

    def _numbers_on_other_data(self, inputs: Array) -> list[Any] | None:
        """List the plain numbers that ops get for a very different batch, at another step.

        If they differ from a recording's, the model computes them in Python, and cannot be
        replayed.
        """
        other = inputs * -997 + 31 if inputs.dtype.kind == "f" else np.zeros_like(inputs)
        probe, mode = Recording(Arena(), 0, [other, *self._own_arrays()]), training_pass()
        elsewhen = TrainingPass(mode.seed, mode.step + 9973) if mode else nullcontext()
        with suppress(Exception), probe.active(), Tape(), elsewhen:
            self.model(sealed(other))
            return probe.numbers
        return None
