"""What a step of each benchmark asks of the device, at its full size."""

from collections import Counter

import numpy as np
import pytest

from benchmarks.gpu.with_toolkit import Training, backend_for
from benchmarks.gpu.workloads import WORKLOADS
from toolkit import losses, ops
from toolkit.autodiff import Tape, Tensor
from toolkit.backend.cuda import registry
from toolkit.optim import in_place

MOST = {"tiny": 20, "mlp": 20, "cnn": 35, "lm": 130, "resnet": 170, "lstm": 300, "ctc": 50}
MULTIPROCESSORS = 132


@pytest.fixture
def operations_of(substitute, monkeypatch):
    """The device operations of a workload's fifth step. No kernel runs, so none is checked."""
    for module in (registry, in_place):
        monkeypatch.setattr(module, "passes_self_check", lambda *given: True)

    def operations_of(name, graph=False):
        with substitute.dry():
            training = Training(WORKLOADS[name]._replace(batches=5), backend_for(graph=graph))
            with training.active():
                for _ in range(4):
                    training.step()
                with substitute.counting() as done:
                    training.step()
        return done

    return operations_of


@pytest.mark.parametrize("graph", [False, True], ids=["eager", "graph"])
@pytest.mark.parametrize("name", MOST)
def test_a_step_has_few_operations_and_neither_uploads_nor_waits(operations_of, name, graph):
    done = [each for each in operations_of(name, graph) if each.kind != "graph_launch"]
    assert {each.kind for each in done} <= {"launch", "product", "copy", "memset"}
    assert 10 < len(done) <= MOST[name], Counter(each.name for each in done)
    if graph:
        assert [each.name for each in done if not each.replayed] == ["take_batch", "feed"]


@pytest.mark.parametrize(
    ("name", "kernel", "count"),
    [
        ("cnn", "activate_back_and_sum", 2),
        ("resnet", "measure_channels", 3),
        ("resnet", "sum_channels", 3),
    ],
)
def test_a_sum_of_a_million_values_has_a_block_for_every_multiprocessor(
    operations_of, name, kernel, count
):
    blocks = sorted(each.blocks for each in operations_of(name) if each.name == kernel)
    assert blocks[-count] >= MULTIPROCESSORS


@pytest.mark.parametrize("name", [*MOST, "tabm"])
def test_no_long_sum_is_left_to_cupy(operations_of, name):
    sums = [
        x for x in operations_of(name) if x.name.startswith(("cupy_sum", "cupy_mean", "cupy_var"))
    ]
    # CTC counts each target's six labels.
    assert len(sums) == (name == "ctc")


@pytest.mark.parametrize("name", [*MOST, "tabm"])
def test_no_product_has_a_long_sum_and_few_results(operations_of, name):
    done = operations_of(name)
    for each in (x for x in done if x.kind == "product" and x.k * x.batch >= 8192):
        assert -(-each.m // 64) * -(-each.n // 64) * each.batch >= MULTIPROCESSORS / 2, each
    assert not any(each.name.startswith("cupy_copy") for each in done if name in ("cnn", "lm"))


@pytest.mark.parametrize(
    "function", [ops.layer_norm, ops.log_softmax, lambda x: losses.cross_entropy(x, np.arange(2))]
)
def test_two_rows_of_a_million_values_have_a_block_for_every_multiprocessor(
    operations_of, substitute, function
):
    backend = backend_for(graph=False)
    with substitute.dry(), backend.active():
        x = Tensor(backend.xp.empty((2, 1_000_000), np.float32))
        with substitute.counting() as done:
            with Tape() as tape:
                y = function(x)
            tape.backward({y: backend.xp.empty_like(y.data)}, {x: backend.xp.empty_like(x.data)})
    blocks = [x.blocks for x in done if x.name.startswith(("normalize", "log_softmax", "cross_"))]
    assert min(blocks) >= MULTIPROCESSORS
