"""What can be known of the kernels without a GPU, and that each such check can fail."""

from pathlib import Path

import numpy as np
import pytest

pytest.importorskip("hydra")

from tests.gpu.cases import assert_chain_agrees, assert_row_agrees, bound, chains, update
from tests.gpu.libraries import compile_for_a_gpu
from tests.gpu.substitute.building import kernel_names
from tests.ops.freezing import assert_freezing_changes_no_bit, gradients
from tests.ops.table import ROWS
from tests.runner.small import presets, resolved
from toolkit import ops
from toolkit.backend import Backend, to_host
from toolkit.backend.compiler.formulas import FORMULAS
from toolkit.backend.cuda import launching, printing
from toolkit.backend.cuda.registry import CUDA_KERNELS, KernelWarning, fault_in
from toolkit.backend.cuda.steps import step_kernels
from toolkit.ops.gpu import windows
from toolkit.train.diagnostics.self_check import kernel_faults

DTYPES = pytest.mark.parametrize("dtype", ["float32", "float64"])
FILES = sorted(Path(launching.__file__).parent.glob("kernels/*.cu"))
ROW = {row.name: row for row in ROWS}


def launched(operations):
    """The names of our kernels among some operations."""
    return {x.name for x in operations if x.kind == "launch" and not x.name.startswith("cupy_")}


@pytest.fixture
def plant(monkeypatch, fresh):
    def plant(file, old, new):
        original = launching.source_in
        assert old in original(file)
        changed = original(file).replace(old, new)
        for module in (launching, windows):
            monkeypatch.setattr(
                module, "source_in", lambda x: changed if x == file else original(x)
            )

    return plant


@pytest.mark.parametrize(
    "settings", [{}, {"dtype": "float64"}, {"tf32": True}, {"matmul": "bfloat16"}], ids=str
)
def test_nvrtc_compiles_every_kernel(substitute, gpu, monkeypatch, settings):
    backend, sources, launch = Backend(name="cupy", **settings), set(), launching.Kernels.launch
    monkeypatch.setattr(
        launching.Kernels, "launch", lambda self, *x: (sources.add(self.source), launch(self, *x))
    )
    with substitute.dry(), backend.active():
        for kernel in CUDA_KERNELS.values():
            for sample in kernel.samples(lambda *shape: np.ones(shape, backend.dtype)):
                kernel.fast(*(gpu.asarray(x) if isinstance(x, np.ndarray) else x for x in sample))
    sources |= {step_kernels(backend.dtype).source}
    sources |= {launching.kernels_in("arrays", backend.to_device(np.ones(1))).source}
    sources |= {printing.activation_kernels(*ops.activations._capped(30.0), backend.dtype).source}
    for file in FILES:
        assert any(file.read_text() in source for source in sources), file.name
    for source in sources:
        compile_for_a_gpu(source)


@DTYPES
def test_nvrtc_compiles_every_preset_chain(substitute, here, dtype):
    backend = f"backend=cupy backend.dtype={dtype} model.hidden=[6]"
    optimizers = [
        resolved(f"optimizer={name} {clipping}", backend).build().learner.rule.optimizer
        for name in presets("optimizer")
        for clipping in ["optimizer.clip_norm=1" if name in ("adamw", "sgd") else ""]
    ]
    optimizers += [
        bound(chains()[name], Backend(name="cupy", dtype=dtype)) for name in ("if_finite", "own")
    ]
    sources = {kernels.source for each in optimizers for kernels in each.program.kernels}
    assert len(sources) > len(optimizers) > 17
    for source in sources:
        compile_for_a_gpu(source)


def test_nvrtc_finds_what_the_host_compiler_lets_pass(substitute, plant):
    plant("softmax.cu", "-INF", "-INFINITY")
    assert_row_agrees(ROW["cross_entropy"], "float32")
    with pytest.raises(AssertionError, match='"INFINITY" is undefined'):
        compile_for_a_gpu(launching.kernels_in("softmax", np.ones(1)).source)


def test_every_formula_of_the_cpu_has_one_in_cuda():
    assert printing.IN_C.keys() == FORMULAS.keys()
    statements = [
        f"d[2] += {each.format('d[0]', 'd[1]', 'd[2]')};" for each in printing.IN_C.values()
    ]
    source = "KERNEL run(real* d) {\n" + "\n".join(statements) + "\n}"
    compile_for_a_gpu(launching.Kernels(source, "float32").source)


@DTYPES
@pytest.mark.parametrize("order", ["forward", "backward", "shuffled"])
def test_in_any_order_of_threads_every_kernel_equals_the_plain_code(substitute, dtype, order):
    with substitute.settings(order=order):
        with substitute.counting() as done:
            faults = dict(kernel_faults(Backend(name="cupy", dtype=dtype)))
        assert_chain_agrees("clipped", dtype)
    assert faults == dict.fromkeys(CUDA_KERNELS, "")
    of_ops = [file.read_text() for file in FILES if file.stem not in ("arrays", "steps")]
    assert launched(done) >= {name for each in of_ops for name in kernel_names(each)}


def test_a_grid_that_is_too_small_for_the_work_goes_round_again(gpu, monkeypatch):
    monkeypatch.setattr(launching, "_MOST_BLOCKS", 1)
    assert dict(kernel_faults(Backend(name="cupy"))) == dict.fromkeys(CUDA_KERNELS, "")


@pytest.mark.parametrize(
    ("file", "old", "new", "culprit"),
    [
        ("prelude.cuh", "__syncthreads();\n    value = parts", "value = parts", "normalize"),
        ("windows.cu", "at < length ?", "at < length - 1 ?", "take_patches"),
        ("sequences.cu", "real(sign) * own", "own", "rope"),
        ("dropout.cu", "GRID_STRIDE(i, size)", "GRID_STRIDE(i, size + 1)", "dropout"),
        ("softmax.cu", "along = group.sum(along);", "along = nothing;", "attention_weights"),
    ],
    ids=["no barrier", "an edge", "a sign in the backward pass", "out of bounds", "no such name"],
)  # fmt: skip
def test_a_planted_fault_is_found(substitute, plant, file, old, new, culprit):
    plant(file, old, new)
    backend, kernel = Backend(name="cupy"), CUDA_KERNELS[culprit]
    with backend.active():
        assert fault_in(lambda: kernel.agrees(backend.dtype, backend.xp))


def test_a_wrong_kernel_is_warned_of_once_and_the_plain_code_takes_its_place(substitute, plant):
    plant("sequences.cu", "real(sign) * own", "own")
    with pytest.warns(KernelWarning, match="float32 kernel for rope disagrees") as caught:  # noqa: PT031
        assert_row_agrees(ROW["rope"], "float32")
        assert_row_agrees(ROW["rope"], "float32")
    assert len(caught) == 1


def test_attention_is_checked_in_the_precision_that_it_runs_in(substitute, gpu, plant):
    plant("prelude.cuh", "& -unit);", "& -unit) * 1.2f;")
    x = gpu.ones((1, 2, 2, 4), np.float32)
    with Backend(name="cupy").active():
        ops.attention(x, x, x)
    with Backend(name="cupy", tf32=True).active(), pytest.warns(KernelWarning, match="attend"):
        assert ops.attention(x, x, x).get() == pytest.approx(x.get())


def test_each_activation_has_a_self_check_of_its_own(gpu, fresh, monkeypatch):
    monkeypatch.setitem(printing.IN_C, "tanh", "tanh({0}) * real(1.01)")
    with Backend(name="cupy").active():
        x = gpu.asarray([1.0, -2.0], np.float32)
        assert ops.relu(x).tolist() == [1, 0]
        with pytest.warns(KernelWarning, match="disagrees"):
            assert ops.soft_cap(x, 2).tolist() == pytest.approx(2 * np.tanh([0.5, -1]))


def test_a_wrong_chain_is_warned_of_and_the_plain_code_takes_its_place(
    substitute, fresh, monkeypatch
):
    monkeypatch.setitem(printing.IN_C, "sqrt", "sqrt({0}) * real(1.01)")
    found = []
    for backend in (Backend(name="cupy"), Backend(fused=False)):
        optimizer = bound(chains()["adam"], backend)
        update(optimizer, 0)
        if backend.gpu:
            with pytest.warns(KernelWarning, match="for the optimizer disagrees"):
                optimizer.step()
        else:
            optimizer.step()
        found.append(to_host(optimizer.params.flat))
    np.testing.assert_array_equal(*found)


@pytest.mark.parametrize("name", [row.name for row in ROWS if len(row.shapes) > 2])
def test_freezing_some_inputs_changes_no_bit_of_the_other_gradients(gpu, name):
    with Backend(name="cupy").active():
        inputs = [gpu.asarray(x) for x in ROW[name].inputs(1, np.float32)]
        assert_freezing_changes_no_bit(ROW[name].call, inputs)


def test_a_norm_launches_only_the_blocks_of_wanted_gradients(gpu, substitute):
    def blocks(trained):
        with substitute.counting() as done:
            gradients(ops.layer_norm, inputs, trained)
        return sum(each.blocks for each in done if each.name == "normalize_back")

    with Backend(name="cupy").active():
        inputs = [gpu.asarray(x) for x in ROW["layer_norm"].inputs(1, np.float32)]
        ops.layer_norm(*inputs)  # The self-check launches every kernel.
        assert 0 < blocks((0,)) == blocks((0, 1, 2)) - blocks((1, 2)) < blocks((0, 1, 2))
