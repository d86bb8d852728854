"""Whole runs and commands on a device."""

import gc
import json
import os
import subprocess
import sys
from contextlib import nullcontext
from pathlib import Path
from unittest.mock import Mock

import numpy as np
import pytest

pytest.importorskip("hydra")

import yaml

import toolkit
from tests.gpu import substitute
from tests.gpu.runs import (
    BASE,
    DECODER,
    IMAGES,
    MLP,
    TEXT,
    assert_alike,
    costs_of_steps,
    operations_of_steps,
)
from tests.inference.shops import shop
from tests.runner.small import presets, refused, resolved, trained
from toolkit import UserError
from toolkit.backend import Backend
from toolkit.backend.cuda import runtime
from toolkit.cli.main import main
from toolkit.storage.folders import RunFolder
from toolkit.train.learner import Learner

ROOT = Path(__file__).parents[2]
ABSENT = "hydra omegaconf mlflow yaml rich psutil threadpoolctl scipy pandas pyarrow sklearn PIL"
ABSENT = [*ABSENT.split(), "hypothesis", "matplotlib", "onnx"]
FOR_NUMBERS = ("poisson", "tweedie", "quantile", "gaussian_nll")
RECIPES = [
    f"{MLP} model.dropout=0.3 optimizer.clip_norm=0.1 trainer.micro_batches=3 loss.weight=balanced",
    f"{MLP} optimizer.chain=[apply_if_finite,gradient_stats,clip_norm,adam,lr,ema] "
    "optimizer.clip_norm=0.1",
    f"{MLP} loss=weighted_sum +loss.terms.nll=1.2 +loss.terms.l1=0.01 optimizer=lamb",
    f"{MLP} optimizer=muon scheduler=plateau augment.mixup=0.4",
    f"{MLP} data=diabetes optimizer=schedule_free_adamw",
    f"{IMAGES} augment.crop=1 augment.noise=0.1 augment.cutmix=1 trainer.sampling=balanced",
    "model=resnet model.channels=[3,4]",
    "model=linear",
    "model=sequential model.layers=[{reshape:[8,8]},{lstm:4},{gru:3},last_step,linear]",
    "loss=ctc data.examples=64 model=cnn_1d",
    DECODER,
    f"{MLP} model=tabular model.embedding=2 model.bins=3 trainer.costs={{1:3}}",
    f"{MLP} model=tabm model.members=2 model.embedding=2 data=diabetes optimizer=muon",
    *(
        f"{MLP} loss={name}{' data=diabetes' * (name in FOR_NUMBERS)}"
        for name in presets("loss")
        if name not in ("ctc", "weighted_sum")
    ),
]  # fmt: skip
BEYOND_A_TENSOR = [
    "optimizer=sam model.dropout=0.3",
    "optimizer=prodigy",
    "optimizer=polyak_sgd",
    "optimizer=cautious_adamw",
    # On a single batch, each step would begin an epoch, and upload that epoch's order.
    pytest.param(
        "optimizer.chain=[lbfgs,lr] optimizer.lr=0.01",
        marks=pytest.mark.filterwarnings("ignore:lbfgs takes the change"),
    ),
    "optimizer.chain=[add_noise,adam,lr]",
    "optimizer=shampoo optimizer.shampoo.precondition_frequency=2",
]


def result_in(path):
    return RunFolder(path).read_result()


def on_both(line):
    return (trained(f"{x} {line}", BASE) for x in ("backend=cupy", "backend.fused=false"))


@pytest.mark.parametrize("line", RECIPES)
def test_a_run_equals_that_on_the_cpu(gpu, here, journal, line):
    ours, theirs = on_both(line)
    # Augmentation's noise is float32, and Adam magnifies the rounding of a gradient that is 0.
    assert_alike(ours, theirs, 1e-6 if "cnn " in line else 1e-9)
    for name in ("train/batch_loss", "lr"):
        assert journal(ours, name) == pytest.approx(journal(theirs, name), 1e-6)


@pytest.mark.parametrize("line", RECIPES)
def test_no_step_waits_or_transfers(substitute, here, line):
    assert costs_of_steps(line) == {}


@pytest.mark.parametrize("line", RECIPES)
def test_a_graph_changes_no_bit_of_a_run(gpu, here, journal, line):
    graphed, eager = (
        trained(f"backend=cupy backend.graph={x} {line}", BASE) for x in (True, False)
    )
    assert (graphed.weights_sha256, graphed.metrics) == (eager.weights_sha256, eager.metrics)
    assert journal(graphed, "train/batch_loss") == journal(eager, "train/batch_loss")


@pytest.mark.parametrize("line", RECIPES)
def test_every_recipe_is_replayed(substitute, here, line):
    steps = operations_of_steps(f"backend.graph=true {line}")
    assert [each.kind for each in steps[4]].count("graph_launch") == 1
    assert {"wait", "upload", "download"}.isdisjoint(each.kind for each in steps[4])


@pytest.mark.parametrize("line", BEYOND_A_TENSOR)
def test_stages_that_look_beyond_a_tensor_equal_those_on_the_cpu(gpu, here, line):
    assert_alike(*on_both(f"{MLP} {line}"), 1e-6 if "shampoo" in line or "noise" in line else 1e-9)


@pytest.mark.parametrize("line", BEYOND_A_TENSOR)
def test_stages_that_look_beyond_a_tensor_wait_only_in_cusolver(substitute, here, line):
    assert costs_of_steps(f"{MLP} {line}").keys() == ({"eigh"} if "shampoo" in line else set())


def test_a_condition_on_the_data_waits(substitute, here, write):
    write(
        "choosy.py",
        "from toolkit import optim\n@optim.stage\ndef choosy(update, param, state):\n"
        "    return optim.when(update.sum() > 0, abs, update, otherwise=update)\n",
    )
    line = "optimizer.chain=[choosy,lr] optimizer.custom.choosy._target_=choosy.choosy"
    assert costs_of_steps(f"{MLP} {line}")["wait"] > 0


def test_the_plain_code_does_not_wait_either(substitute, here):
    assert costs_of_steps(f"{RECIPES[0]} backend.fused=false") == {}


def test_a_planted_wait_and_a_planted_transfer_are_counted(substitute, here, write):
    write(
        "slow.py",
        "import numpy as np\nfrom toolkit import losses, ops\n"
        "def loss(outputs, targets):\n"
        "    scale = ops.constant_like(np.ones(10), outputs) * float(targets.max())\n"
        "    return losses.cross_entropy(outputs * scale, targets)\n",
    )
    assert costs_of_steps(f"{MLP} loss._target_=slow.loss") == {
        "wait": 3,
        "download": 3,
        "upload": 3,
    }


def test_data_that_does_not_fit_comes_in_the_background(substitute, here, monkeypatch):
    expected = trained(f"backend=cupy {MLP}", BASE)
    monkeypatch.setattr(runtime, "free_bytes", lambda: 1000)
    with substitute.opened_gpus() as opened, substitute.counting() as done:
        found = trained(f"backend=cupy backend.device=1 {MLP}", BASE)
    assert (found.weights_sha256, opened) == (expected.weights_sha256, {1})
    assert sum(each.kind == "upload" and not each.main_thread for each in done) >= 12
    assert costs_of_steps(MLP) == {}


@pytest.mark.parametrize(
    "more",
    [
        "",
        "trainer.checkpoint_every=2",
        "optimizer.chain=[apply_if_finite,lr] optimizer.apply_if_finite=1",
    ],
)
def test_divergence_is_found_at_the_step_of_the_cpu(gpu, here, more):
    line = f"{MLP} loss=mse optimizer=sgd optimizer.lr=1e30 trainer.steps=20 trainer.log_every=15"
    ours, theirs = on_both(f"{line} trainer.eval_every=20 {more}")
    assert (ours.status, 1 < ours.steps < 14) == ("diverged", True)
    assert_alike(ours, theirs)


def test_a_line_search_and_the_check_during_training_work(gpu, here):
    line = f"{MLP} optimizer=line_search trainer.gradcheck_every=3 loss.weight=balanced"
    assert_alike(*on_both(line))


@pytest.mark.parametrize(
    ("first", "second"), [("cupy", "cupy"), ("cupy", "numpy"), ("numpy", "cupy")]
)
def test_a_checkpoint_moves_between_the_backends(gpu, here, monkeypatch, capsys, first, second):
    line = f"{RECIPES[1]} model.dropout=0.2 backend={first} backend.fused={first == 'cupy'}"
    whole, update = trained(line, BASE), Learner.update
    with monkeypatch.context() as patched, pytest.raises(ZeroDivisionError):  # noqa: PT012
        patched.setattr(Learner, "update", lambda *args: 1 / (args[3] - 3) and update(*args))
        trained(f"{line} trainer.checkpoint_every=1 hydra.run.dir=cut", BASE)
    assert main(["resume", "cut", f"backend={second}", f"backend.fused={second == 'cupy'}"]) == 0
    resumed = result_in(here / "cut")
    assert_alike(resumed, whole)
    assert ("to rounding only" in capsys.readouterr().err) == (first != second)
    assert first != second or resumed.weights_sha256 == whole.weights_sha256


def test_every_command_runs_on_the_device(gpu, here, capsys):
    def said(*words):
        with substitute.counting() if substitute.is_installed() else nullcontext() as done:
            assert main(list(words)) == 0
        assert done is None or bool(done) == ("backend=cupy" in words or words[0] == "replay")
        return capsys.readouterr().out

    quiet = [*BASE.split(), "tracking.enabled=false", "backend=cupy"]
    last = gpu.cuda.Device(runtime.count_gpus() - 1)
    summary = said(*quiet, MLP, f"backend.device={last.id}", "hydra.run.dir=a")
    assert f"cupy, float64, GPU {last.id} ({runtime.name_of(last)}), fused" in summary
    assert "identical, over 6 steps" in said("replay", "a")
    metrics = json.loads(said("eval", "a", "--json", "backend=cupy"))["metrics"]
    assert metrics.items() <= result_in(here / "a").metrics.items()
    np.save("new.npy", np.arange(192.0).reshape(3, 8, 8, 1) % 16)
    tables = [said("predict", "a", "new.npy", *more) for more in ([], ["backend=cupy"])]
    np.testing.assert_allclose(*(np.loadtxt(x.splitlines()[1:], delimiter=",") for x in tables))
    toolkit.load("a", backend="cupy").export("a.onnx")
    assert (here / "a.onnx").exists()
    said(*quiet, *DECODER.split(), "hydra.run.dir=b")
    prompt = ["generate", "b", "--prompt", "123", "--temperature", "1"]
    assert said(*prompt, "backend=cupy") == said(*prompt)
    assert "gradient is right" in said(
        "gradcheck", "backend=cupy", MLP, "loss.weight=balanced", "--elements=0"
    )
    assert "optimizer.lr=" in said(
        "lr-find", "backend=cupy", MLP, "tracking.enabled=false", "--steps=40"
    )


def test_the_doctor_tries_every_kernel_on_each_gpu(substitute, here, capsys, monkeypatch):
    from toolkit.cli.commands import doctor

    monkeypatch.setattr(doctor, "_mpi", lambda: ())
    assert main(["doctor", "--gpu"]) == 0
    assert capsys.readouterr().out.count("kernels and 3 short trainings equal the plain code") == 4


def test_factors_are_rounded_only_where_that_is_asked_for(substitute, here):
    def kinds_of_product(more):
        step = operations_of_steps(f"{IMAGES} backend.dtype=float32 {more}")[1]
        return {(each.input_type, each.compute_type) for each in step if each.kind == "product"}

    assert kinds_of_product("") == {("float32", "32F")}
    assert kinds_of_product("backend.tf32=true") == {("float32", "32F_FAST_TF32")}
    assert kinds_of_product("backend.matmul=bfloat16") == {("bfloat16", "32F")}
    result = trained(f"backend=cupy {MLP} backend.dtype=float32 backend.tf32=true", BASE)
    assert yaml.safe_load((result.path / "config.yaml").read_text())["backend"]["tf32"]


def test_what_a_step_cannot_check_is_refused_before_it(gpu, here, write):
    write(
        "own.py",
        "import numpy as np\nfrom toolkit import nn\n"
        "class Short(nn.Module):\n"
        "    def __init__(self, out_features, rows=11, shift=False):\n"
        "        self.table, self.shift = nn.Embedding(rows, out_features), shift\n"
        "    def __call__(self, tokens):\n"
        "        return self.table(tokens) + (np.ones(12) if self.shift else 0)\n",
    )
    with pytest.raises(UserError, match="token 11 is out of range"):
        resolved(f"backend=cupy {TEXT} model._target_=own.Short", BASE)
    with pytest.raises(UserError, match=r"cannot meet one on the GPU: .* ops.constant_like"):
        resolved(
            f"backend=cupy {TEXT} model._target_=own.Short model.rows=12 model.shift=true", BASE
        ).build()


def test_a_missing_gpu_and_full_memory_are_explained(gpu, substitute, here):
    with pytest.raises(UserError, match=r"^backend.device: there are 2 GPU\(s\)"):
        trained("backend=cupy backend.device=2")
    assert not (here / "outputs").exists()
    assert "belongs to backend=cupy" in refused("backend.tf32=true")
    gc.collect()
    gpu.get_default_memory_pool().free_all_blocks()
    free, total = gpu.cuda.runtime.memGetInfo()
    empty_pool = gpu.cuda.using_allocator(gpu.cuda.MemoryPool().malloc)
    with substitute.settings(memory=total - free + 100_000), empty_pool:
        with pytest.raises(UserError, match=r"trainer\.micro_batches") as caught:
            trained("backend=cupy model.hidden=[999]")
        assert isinstance(caught.value.__cause__, gpu.cuda.memory.OutOfMemoryError)
        assert not (here / "outputs").exists()
        with pytest.raises(UserError, match="the GPU's memory is full"):
            trained("backend=cupy trainer.batch_size=1000")


def test_without_cupy_or_a_driver_nothing_falls_back_to_the_cpu(monkeypatch, command, here):
    done = command("backend=cupy", CUDA_VISIBLE_DEVICES="")
    assert (done.returncode, "CuPy finds no usable GPU" in done.stderr) == (2, True)
    assert "nvidia-smi" in done.stderr
    assert not list(here.glob("outputs/*/*"))
    monkeypatch.setitem(sys.modules, "cupy", None)
    with pytest.raises(UserError, match=r"pip install '.\[cuda12\]'"):
        Backend(name="cupy")


@pytest.mark.parametrize(
    ("choice", "used"), [("", {"gpu4", "gpu7"}), ("backend.device=1", {"gpu7"})]
)
def test_a_sweep_gives_each_worker_a_gpu(substitute, here, write, command, choice, used):
    write("sitecustomize.py", "from tests.gpu import substitute\nsubstitute.install()")
    write(
        "where.py",
        "import os, pathlib\nfrom toolkit import losses\n"
        "def loss(outputs, targets):\n"
        "    if hasattr(targets.device, 'id'):\n"
        "        visible = os.environ['CUDA_VISIBLE_DEVICES'].split(',')\n"
        "        pathlib.Path('gpu' + visible[targets.device.id]).touch()\n"
        "    return losses.cross_entropy(outputs, targets)\n",
    )
    line = (
        f"-m seed=0,1,2 backend=cupy {MLP} {BASE} loss._target_=where.loss tracking.enabled=false"
    )
    places = os.pathsep.join([str(here), str(ROOT)])
    done = command(*line.split(), *choice.split(), PYTHONPATH=places, CUDA_VISIBLE_DEVICES="4,7")
    assert done.returncode == 0, done.stderr
    assert {file.name for file in here.glob("gpu*")} == used


def test_a_sweep_checks_the_choice_of_gpu_without_opening_one(substitute, here, capsys):
    with substitute.opened_gpus() as opened:
        assert main(["-m", "backend=cupy", "backend.device=1,2"]) == 2
    assert "backend.device: there are 2 GPU(s)" in capsys.readouterr().err
    assert not opened


@pytest.mark.parametrize(
    ("fault", "advice"),
    [
        ("CUBLAS_STATUS_ALLOC_FAILED", "trainer.micro_batches"),
        ("CUDA_ERROR_OUT_OF_MEMORY: out of memory", "trainer.micro_batches"),
        ("cudaErrorDevicesUnavailable: busy", "holds it exclusively"),
        ("libcublas.so.13: cannot open shared object file", "pip install"),
    ],
)
def test_a_gpu_that_fails_at_first_use_is_explained(gpu, fresh, monkeypatch, fault, advice):
    monkeypatch.setattr(gpu.ndarray, "__matmul__", Mock(side_effect=RuntimeError(fault)))
    with pytest.raises(UserError, match=advice):
        Backend(name="cupy")


def test_the_gpu_tests_need_no_other_package(substitute):
    code = f"""
import sys, pytest
sys.modules.update(dict.fromkeys({ABSENT!r}))
from tests.gpu import substitute
substitute.install()
sys.exit(pytest.main("-q -m gpu -p no:cacheprovider -k training".split()))
"""
    environment = os.environ | {"PYTEST_DISABLE_PLUGIN_AUTOLOAD": "1"}
    done = subprocess.run(
        [sys.executable, "-c", code], cwd=ROOT, env=environment, capture_output=True, text=True
    )
    assert "6 passed" in done.stdout, done.stdout + done.stderr


@pytest.mark.parametrize("model", ["tabular", "tabm"])
def test_a_table_model_with_categories_trains_as_on_the_cpu(gpu, here, model):
    shop().to_csv("t.csv", index=False)
    line = f"data=table data.path=t.csv data.target=kind model={model} model.hidden=[4]"
    on_cpu = trained(f"{line} backend.fused=false", BASE)
    assert_alike(trained(f"{line} backend=cupy", BASE), on_cpu)


def test_a_graph_is_captured_again_after_a_callback_has_changed_the_model(gpu, here, write):
    write(
        "own.py",
        "from toolkit import nn, ops\n"
        "class Scaled(nn.Module):\n"
        "    static = True\n"
        "    def __init__(self):\n"
        "        self.layer, self.gain = nn.Linear(64, 10), 1.0\n"
        "    def __call__(self, x):\n"
        "        return self.layer(ops.flatten(x)) * self.gain\n"
        "def sharpen(validation):\n"
        "    validation.model.gain *= 2\n",
    )
    line = "model._target_=own.Scaled trainer.callbacks.sharpen._target_=own.sharpen"
    line += " backend=cupy trainer.steps=12 trainer.eval_every=6"
    assert_alike(*(trained(f"{line} backend.graph={x}", BASE) for x in ("true", "false")), 0)
