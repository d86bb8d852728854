"""Every op in a recording: a replay on other inputs gives the bits of an ordinary call on those."""

import numpy as np
import pytest

from tests.ops.table import ROWS
from toolkit.autodiff import Tape, Tensor
from toolkit.backend import Backend
from toolkit.backend.arrays import aligned_empty
from toolkit.backend.cpu.processor import processor
from toolkit.backend.cpu.replay import NativeLoop
from toolkit.backend.elementwise import copy_into
from toolkit.backend.recording import Arena, Recording

pytestmark = pytest.mark.skipif(not processor().vector_bytes, reason="this processor uses its BLAS")

WITH_OTHER_ARRAYS = (
    *("where", "index-repeated", "index-mask", "embedding", "bce", "bce-probs"),
    *("cross_entropy", "cross_entropy-sum", "nll-probs", "ctc"),
)
"""The rows whose calls give their ops arrays from NumPy, which a recording must refuse."""


def differentiated(row, inputs, probe):
    buffers = {Tensor(x): np.full_like(x, np.nan) for x in inputs}
    with Tape() as tape:
        y = row.call(*buffers)
    tape.backward({y: probe}, buffers)
    return [y.data, *buffers.values()]


@pytest.mark.parametrize("row", ROWS, ids=lambda x: x.name)
@pytest.mark.slow
def test_a_replay_gives_what_a_call_gives(row):
    inputs, others = row.inputs(0, np.float32), row.inputs(1, np.float32)
    probe, recording = row.probe(inputs), Recording(Arena(), 0, inputs)
    with Backend(threads=2).active():
        with recording.active():
            replayed = differentiated(row, inputs, probe)
        if not recording.is_complete:
            assert row.name in WITH_OTHER_ARRAYS
            return
        for x, other in zip([*inputs, probe], [*others, row.probe(inputs, 1)], strict=True):
            x[...] = other
        for block in recording.arena.blocks:
            block.fill(255)
        NativeLoop(recording, np.zeros(1)).run(0)
        called = differentiated(row, others, probe)
    assert [np.asarray(x).tobytes() for x in replayed] == [np.asarray(x).tobytes() for x in called]


def test_an_array_that_has_died_leaves_its_memory_to_the_next_and_a_view_does_not():
    recording = Recording(arena := Arena())
    with Backend().active(), recording.active():
        view = copy_into(aligned_empty((1000,), "f"), 1)[5:]
        for _ in range(10):
            copy_into(aligned_empty((900,), "f"), 2)
    assert arena.nbytes == 4 * 1900
    assert (view == 1).all()
