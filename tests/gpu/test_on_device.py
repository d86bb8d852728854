"""The op table, the chains and short trainings, on a device against the CPU.

Under `pytest -m gpu` this file needs only NumPy, CuPy, Numba, safetensors and pytest.
"""

import numpy as np
import pytest

from tests.gpu.cases import assert_chain_agrees, assert_row_agrees, bound, chains, update
from tests.ops.table import ROWS
from toolkit import nn, ops, optim, value_and_grad
from toolkit.backend import Backend, to_host
from toolkit.backend.cuda import program, runtime
from toolkit.data.augmentation import Augmentation, Augmenter
from toolkit.data.batches import Batches
from toolkit.data.dataset import Split
from toolkit.data.numeric.dataset import from_arrays
from toolkit.train.diagnostics import self_check

DTYPES = pytest.mark.parametrize("dtype", ["float32", "float64"])
FUSED = pytest.mark.parametrize("fused", [True, False], ids=["fused", "plain"])


@FUSED
@DTYPES
@pytest.mark.parametrize("row", ROWS, ids=lambda row: row.name)
def test_every_op_gives_the_value_and_the_gradient_of_the_cpu(gpu, row, dtype, fused):
    assert_row_agrees(row, dtype, fused=fused)


@pytest.mark.parametrize("row", ROWS, ids=lambda row: row.name)
def test_nan_comes_out_where_it_does_on_the_cpu(gpu, row):
    inputs = row.inputs(0, np.float32)
    inputs[0].flat[1] = np.nan
    with Backend(fused=False).active():
        expected = np.isnan(row.call(*inputs))
    with Backend(name="cupy").active():
        found = to_host(row.call(*map(gpu.asarray, inputs)))
    np.testing.assert_array_equal(np.isnan(found), expected)


@FUSED
@DTYPES
@pytest.mark.parametrize("name", chains())
def test_every_chain_gives_the_weights_and_the_state_of_the_cpu(gpu, name, dtype, fused):
    assert_chain_agrees(name, dtype, fused=fused)


def test_a_schedule_follows_a_count_that_only_the_device_knows(gpu, monkeypatch):
    monkeypatch.setattr(program, "_WINDOW", 4)
    backend = Backend(name="cupy", dtype="float64")
    with backend.active():
        optimizer = bound(optim.apply_if_finite(optim.sgd(lambda count: count + 0.5)), backend)
        for step in range(11):
            update(optimizer, step, spoilt=step in (2, 3, 8))
            optimizer.step()
        assert optimizer.metrics() == {"lr": 7.5, "non_finite_gradients": 3}


@DTYPES
@pytest.mark.parametrize("name", self_check.MODELS)
def test_a_short_training_gives_the_weights_of_the_cpu(gpu, name, dtype):
    assert self_check.training_fault(name, Backend(name="cupy", dtype=dtype)) == ""


def test_dropout_has_the_very_mask_of_the_cpu(gpu):
    x = np.ones((33, 77), np.float32)
    with Backend(name="cupy").active():
        found = to_host(ops.dropout(gpu.asarray(x), 0.4, 2**63 + 11, 5))
    np.testing.assert_array_equal(found, ops.dropout(x, 0.4, 2**63 + 11, 5))


def test_the_gradient_of_an_embedding_is_summed_in_the_order_of_the_tokens(gpu):
    random = np.random.default_rng(0)
    tokens, rows = random.integers(0, 3, 700), random.standard_normal((700, 37), np.float32)
    expected = np.zeros((4, 37), np.float32)
    np.add.at(expected, tokens, rows)
    with Backend(name="cupy").active():
        output_gradients, table = gpu.asarray(rows), gpu.ones((4, 37), np.float32)
        found = value_and_grad(lambda x: (ops.embedding(tokens, x) * output_gradients).sum())(
            table
        )[1]
    np.testing.assert_array_equal(to_host(found), expected)


@FUSED
def test_the_device_notes_the_first_step_that_is_not_finite_and_skips_the_rest(gpu, fused):
    backend = Backend(name="cupy", fused=fused)
    model = nn.Sequential(nn.Linear(3, 4), nn.BatchNorm(4))
    learner, losses, seen = self_check.classifier(model, optim.adam(0.1), backend), [], []
    x, labels = np.arange(12.0).reshape(4, 3) ** 2, backend.to_device(np.arange(4))
    with backend.active():
        for step, factor in enumerate([1, 1, np.nan, 1, np.nan]):
            losses.append(learner.update(backend.to_device(x * factor), labels, step))
            seen.append(
                {key: each.tobytes() for key, each in learner.state_dict().items() if each.ndim}
            )
        read = learner.read(losses, 0)
    assert [each is None for each in read] == [False, False, True]
    assert seen[0] != seen[1] == seen[2] == seen[3] == seen[4]


@pytest.mark.parametrize("fits", [True, False])
def test_batches_are_those_of_the_cpu_whether_the_data_fits_or_not(gpu, fits, monkeypatch):
    random = np.random.default_rng(0)
    data = from_arrays(random.uniform(0, 1, (60, 6, 6, 2)), random.integers(0, 3, 60))
    names = [name for name, kind in vars(Augmentation()).items() if type(kind) is float]
    every = Augmentation(quarter_turns=True, crop=1, cutout=2, **dict.fromkeys(names, 0.4))
    backends = Backend(name="cupy", dtype="float64"), Backend(dtype="float64")
    monkeypatch.setattr(runtime, "free_bytes", lambda: 1 << 30 if fits else 100)
    split = Split(data.train.inputs, data.train.targets)
    ours, theirs = (
        Batches(split, 16, 3, True, each, augment=Augmenter(every, data, 3)) for each in backends
    )
    for step in [*range(8), 2, 3]:
        for found, expected in zip(ours.at(step), theirs.at(step), strict=True):
            np.testing.assert_allclose(to_host(found), expected, 1e-5, 1e-5, strict=True)
