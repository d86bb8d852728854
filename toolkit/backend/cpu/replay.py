"""Replaying a recording: many steps in one native call."""

import numpy as np

from toolkit.backend.arrays import Array
from toolkit.backend.cpu.jobs import kernels
from toolkit.backend.recording import DONE, MOST_STEPS, OUT_OF_TIME, PAUSED, Recording
from toolkit.backend.threads import current_mailbox

# Some 20 ms. Python gets control back this often, to handle signals and to show progress.
_CYCLES = 1 << 26


class NativeLoop:
    """The instructions that a recording has so far, bound to the active backend's threads.

    `results` is the float64 array in which a step leaves what is to be kept of it.
    """

    def __init__(self, recording: Recording, results: Array) -> None:
        assert recording.is_complete, "it has not kept its arrays"
        self.recording, self._most = recording, MOST_STEPS
        self._prepared = len(recording.preparations)
        self._kept, self._state = np.zeros((MOST_STEPS, len(results))), np.zeros(6, np.int64)
        code = np.frombuffer(bytes(recording.code), np.int64)
        sharing = kernels.threads.share.entry(...)
        self._go_on = kernels.threads.replay.here(
            sharing, current_mailbox(), code, self._state, results, self._kept
        )

    def run(self, first: int, most: int = 1) -> tuple[Array, bool]:
        """Make up to `most` steps, from the number `first` on. When time is up, it makes fewer.

        Gives a row of results for each whole step, and whether one more was stopped halfway.
        """
        recording, state = self.recording, self._state
        # Where Python runs in each step anyway, the loop may as well look for a signal after it.
        steps = range(first, first + (1 if recording.functions else min(most, self._most)))
        for prepare in recording.preparations[: self._prepared]:
            steps = prepare(steps)
        # The place in the code, the steps done and wanted, the cycles, the outcome, the function.
        state[:] = 0, 0, len(steps), _CYCLES, DONE, 0
        while True:
            self._go_on()
            _, step, _, _, outcome, number = state.tolist()
            if outcome == PAUSED:
                recording.step = first + step
                recording.functions[number]()
            elif outcome == OUT_OF_TIME:
                state[2] = step + 1
            else:
                break
        # Feeding steps that will not be made takes time too.
        self._most = min(MOST_STEPS, 2 * (max(step, 1) if step < len(steps) else self._most))
        return self._kept[:step], outcome != DONE
