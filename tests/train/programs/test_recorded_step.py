"""Recorded steps against eager ones: whole runs, with their validations and checkpoints."""

import gc
import weakref

import numpy as np
import pytest

from tests.inference.shops import shop
from tests.runner.small import FEW, presets
from toolkit import nn
from toolkit.backend import recording
from toolkit.backend.cpu import replay
from toolkit.backend.cpu.processor import processor
from toolkit.errors import KernelWarning, UserError
from toolkit.train.observer import Observer
from toolkit.train.programs.static_models import changing_layers

pytestmark = pytest.mark.skipif(not processor().vector_bytes, reason="this processor uses its BLAS")

# Two and a half epochs of digits, each of three whole batches and a short one.
SHORT = "trainer.batch_size=400 trainer.steps=11 trainer.log_every=3"
SMALL = f"{SHORT} model.hidden=[12,7]"
TABLE = "data=table data.path=shop.csv trainer.batch_size=48 trainer.epochs=3"
TOKENS = f"data=reverse {' '.join(FEW)} trainer.batch_size=24 trainer.epochs=4"


class Witness(Observer):
    def __init__(self):
        self.told = []

    def stepped(self, step, loss):
        self.told.append((step, repr(loss)))

    def logged(self, step, metrics):
        self.told.append((step, dict(metrics)))

    def checkpointed(self, name, checkpoint):
        self.told.append(
            (name, checkpoint.state, {k: x.tobytes() for k, x in checkpoint.arrays.items()})
        )


def fitted(found, is_recorded=True):
    trainer, witness = found.build(), Witness()
    if not is_recorded:
        trainer.learner.programs = None
    with found.spec.code.scope():
        result = trainer.fit(witness)
    return trainer.learner.programs, (result, witness.told)


def calls_of_python(store):
    """Count the Python calls in each step that is recorded and checked. None is no program."""
    steps = [each for key, each in store.programs.items() if key[0] == "step"]
    assert steps
    assert all(each.is_checked for each in steps if each)
    return {each and len(each.steps.recording.functions) for each in steps}


def assert_same_bits(resolve, line, python=0):
    found = resolve(*line.split())
    store, outcome = fitted(found)
    assert outcome == fitted(found, is_recorded=False)[1]
    assert python is ... or calls_of_python(store) == {python}
    return store, outcome[0]


@pytest.mark.slow
@pytest.mark.parametrize(
    "line",
    [
        f"{SMALL} model.dropout=0.2 optimizer.clip_norm=0.1",
        f"{SMALL} model.activation=gelu loss.weight=balanced trainer.checkpoint_every=5",
        f"{SMALL} backend.matmul=bfloat16 optimizer=muon",
        f"{SMALL} augment.noise=0.1 trainer.sampling=balanced backend.dtype=float64",
        f"{SMALL} optimizer.freeze=[hidden.0.*] scheduler=plateau scheduler.patience=0",
        "data=diabetes loss=huber trainer.epochs=3",
        f"{TABLE} data.target=price model=tabular",
        f"{TABLE} data.target=price model=tabm model.hidden=[8,8] model.members=3 loss=mae",
        f"{TABLE} data.target=kind model=tabm model.hidden=[8] model.members=3",
        f"{SHORT} model=cnn model.channels=[16,8] model.dropout=0.1 backend.threads=3",
        f"{SHORT} model=cnn model.channels=[3] model.batch_norm=true",
        f"{SHORT} model=resnet model.channels=[4,8] backend.threads=2",
        f"{TOKENS} model.width=16 model.layers=2 model.dropout=0.1",
        f"{TOKENS} model=sequential model.layers=[{{embedding:6}},{{lstm:5}},linear]",
        f"data=digit_lines model=cnn_1d {' '.join(FEW)} trainer.batch_size=24 trainer.epochs=3",
    ],
)
def test_a_built_in_model_is_replayed_without_python_to_the_bits_of_the_eager_run(resolve, line):
    shop().to_csv("shop.csv", index=False)
    store, result = assert_same_bits(resolve, line)
    passes = [each for key, each in store.programs.items() if key[0] == "validation"]
    assert result.status == "finished"
    assert any(each.is_checked for each in passes)
    assert not any(each.replay.recording.functions for each in passes)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("line", "python"),
    [
        ("loss=focal", 1),
        ("loss=mse augment.mixup=1", 0),
        ("loss=weighted_sum loss.terms.nll=1.2 loss.terms.l1=1e-3 model.dropout=0.1", 1),
        ("loss=l1", 1),
        ("optimizer=sam model.dropout=0.1", 1),
        ("optimizer=line_search", 1),
        ("optimizer.chain=[multi_steps,adam,lr] optimizer.multi_steps=3", 0),
        ("trainer.log_layers=true trainer.gradcheck_every=4", 0),
    ],
)
def test_what_has_no_job_is_called_from_the_program(resolve, line, python):
    assert_same_bits(resolve, f"{SMALL} {line}", python)


@pytest.mark.slow
@pytest.mark.parametrize("name", presets("optimizer"))
def test_every_optimizer_is_replayed_to_the_same_bits(resolve, name):
    store, _ = assert_same_bits(resolve, f"{SMALL} optimizer={name}", ...)
    assert None not in calls_of_python(store)


@pytest.mark.slow
@pytest.mark.parametrize("loss", ["mse", "gaussian_nll"])
@pytest.mark.parametrize("chain", ["[lr]", "[apply_if_finite,lr]"])
def test_divergence_is_found_at_the_step_at_which_the_eager_run_finds_it(resolve, loss, chain):
    line = f"data=diabetes loss={loss} optimizer=sgd optimizer.chain={chain} trainer.drop_last=true"
    rate = "scheduler=piecewise scheduler.boundaries=[0.05] scheduler.values=[1,1e11]"
    _, result = assert_same_bits(resolve, f"{line} {rate} trainer.eval_every=100", ...)
    assert result.status == "diverged"
    assert result.steps > 6


def test_the_steps_up_to_the_next_log_take_one_native_call(resolve, monkeypatch):
    monkeypatch.setattr(replay, "_CYCLES", 1 << 60)
    made, run = [], replay.NativeLoop.run
    monkeypatch.setattr(
        replay.NativeLoop, "run", lambda self, *steps: made.append(steps) or run(self, *steps)
    )
    fitted(resolve("experiment=bench/tiny", "trainer.steps=150", "trainer.eval_every=120"))
    assert made == [(1,), (2, 48), (50, 50), (100, 20), (120, 30)]


def test_a_replay_that_is_out_of_time_ends_with_a_whole_step(resolve, monkeypatch):
    monkeypatch.setattr(replay, "_CYCLES", 0)
    assert_same_bits(resolve, f"{SMALL} model.dropout=0.2")


def test_a_step_that_would_hold_too_much_memory_stays_eager(resolve, monkeypatch):
    monkeypatch.setattr(recording, "MOST_BYTES", 1000)
    assert_same_bits(resolve, SMALL, None)


OWN = """
import os
import numpy as np
from dataclasses import dataclass
from toolkit import losses, nn, ops
from toolkit.autodiff import op

class Net(nn.Module):
    static = True

    def __init__(self, in_features, out_features):
        self.first, self.scale = nn.Linear(in_features, 6), nn.Parameter((6,), nn.init.ones)
        self.last = nn.Linear(6, out_features, initializer=nn.init.zeros)
        self.table, self.rows = np.arange(6, dtype="f"), np.array([0, -1])
        self.activation = ops.tanh

    def __call__(self, x):
        x = ops.flatten(x)
        {body}
        return self.last(h)

@op
def overwriting(h):
    return 2 * h, lambda dy: (np.multiply(dy, 2, out=h),)

@op
def ragged(h):
    return h[h > 0], lambda dy: (np.zeros_like(h),)

@op
def centred(z):
    z -= z.mean()
    return z, lambda dy: (dy - dy.mean(),)

def in_place(outputs, targets):
    return losses.cross_entropy(centred(outputs), targets)

def in_float64(outputs, targets):
    wide = outputs * np.full(10, 0.3)
    return losses.cross_entropy(wide + outputs * np.full(10, 0.7), targets)

@dataclass
class Counting:
    calls: int = 0

    def __call__(self, outputs, targets):
        self.calls += 1
        return losses.cross_entropy(outputs, targets) * (1 + self.calls % 3)

def rate(step):
    if str(step) == os.environ.get("RAISES_AT"):
        raise ArithmeticError(step)
    return 0.01

def schedule():
    return rate

def widen(validation):
    validation.model.table = validation.model.table + 1
"""


@pytest.fixture
def own(write):
    def own(body="h = self.first(x)"):
        write("own.py", OWN.format(body=body))
        return f"{SHORT} model._target_=own.Net"

    return own


@pytest.mark.slow
@pytest.mark.parametrize(
    ("body", "python"),
    [
        ("h = (self.first(x) * self.scale - self.table) / 2", 0),
        ("h = self.first(x); h = ops.concatenate([h[:, 2:], h.T[:2].T], 1) + self.first(x)", 0),
        ("h = ops.sin(self.first(x)); h = ops.softmax(h * h)", 4),
        ("h = self.first(x); h = h + nn.noise(h)", ...),
        # What NumPy works out would go stale. The last layer's zeros hide that at first.
        ("h = self.first(2 * x)", None),
        ("h = self.first(x) / x.max()", None),
        ("h = self.first(x) * (x[:, :6] != 99)", None),
        ("h = self.first(x) + 2 * self.scale.data", None),
        ("h = self.first(x) / max(99.0, float(x.max()))", None),
        ("h = self.first(x) * (1 + (getattr(nn.mode.training_pass(), 'step', 0) > 5))", None),
        ("h = self.first(x); self.table += 1", None),
        ("h = self.first(x) + self.last.weight[self.rows].sum(0)", None),
        # Ops that write to their operands, or whose shapes follow the data.
        ("h = overwriting(self.first(x))", None),
        ("h = self.first(x); h = h + ragged(h).sum() / 999", None),
        ("x = x.copy() if len(x) == 2 else x; x[x > 1] = 1; h = self.first(x)", None),
    ],
)
def test_a_users_static_model_is_replayed_as_far_as_that_is_safe(resolve, own, body, python):
    assert_same_bits(resolve, own(body), python)


def test_a_model_that_breaks_its_promise_is_found_out_and_runs_eagerly(resolve, own):
    found = resolve(*own("h = self.first(x) * float(self.last.weight.data.sum() + 1)").split())
    with pytest.warns(KernelWarning, match="Net says `static = True`, but a replay"):
        assert fitted(found)[1] == fitted(found, is_recorded=False)[1]


@pytest.mark.parametrize("loss", ["Counting", "in_place", "in_float64"])
def test_a_users_loss_is_called_as_in_an_eager_run(resolve, own, loss):
    store, _ = assert_same_bits(resolve, f"{own()} loss._target_=own.{loss}", ...)
    assert None not in calls_of_python(store)


def test_a_row_beyond_a_table_raises_while_a_step_is_recorded(resolve, own):
    trainer = resolve(
        *own("h = self.first(x) + self.last.weight[self.rows].sum(0)").split()
    ).build()
    trainer.learner.model.rows[1] = 1 << 40
    with pytest.raises(IndexError):
        trainer.fit(Observer())


def test_forgotten_programs_give_their_memory_back_at_once(resolve):
    trainer = resolve(*SMALL.split(), "loss=focal").build()
    learner, blocks = trainer.learner, []
    gc.disable()
    try:
        with learner.backend.active():
            for _ in range(3):
                learner.programs.forget()
                learner.advance(trainer.batches, 0)
                blocks.append(weakref.ref(learner.programs._arena))
        assert [each() is None for each in blocks] == [True, True, False]
    finally:
        gc.enable()


def test_a_callback_may_change_the_model(resolve, own):
    line = own("h = self.first(x) + self.table")
    found = resolve(*line.split(), "trainer.callbacks.widen._target_=own.widen")
    assert fitted(found)[1] == fitted(found, is_recorded=False)[1]


def test_a_schedule_that_raises_does_so_at_its_own_step(resolve, own, monkeypatch):
    lines = *own().split(), "scheduler._target_=own.schedule", "trainer.batch_size=8"
    trainer = resolve(*lines, "trainer.steps=90", "trainer.log_every=90").build()
    monkeypatch.setenv("RAISES_AT", "40")
    with pytest.raises(ArithmeticError, match="40"):
        trainer.fit(Observer())
    assert trainer.step == 40


def test_a_token_that_is_out_of_range_raises_in_a_replay_too(resolve):
    trainer = resolve(*TOKENS.split(), "model.width=8", "model.layers=1").build()
    learner, batches = trainer.learner, trainer.batches
    with learner.backend.active():
        for step in (0, 1):
            learner.advance(batches, step)
        before = learner.weights.params.flat.copy()
        batches.gathered_from.inputs[batches.rows(3)[-1], 0] = 12
        with pytest.raises(UserError, match="the token 12 is out of range"):
            learner.advance(batches, 3)
    np.testing.assert_array_equal(learner.weights.params.flat, before)


def test_a_subclass_does_not_inherit_the_promise():
    class Child(nn.MLP):
        pass

    assert [
        not changing_layers(each)
        for each in (nn.MLP(2, 2), Child(2, 2), nn.Sequential(Child(2, 2)))
    ] == [True, False, False]
    assert changing_layers(nn.Sequential(nn.Linear(2, 2), lambda x: x)) == ["<lambda>"]
