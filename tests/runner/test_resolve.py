import pytest

from tests.allocations import peak_bytes
from tests.runner.small import FEW
from toolkit.config.overrides import parse
from toolkit.runner.resolve import Resolver
from toolkit.system import memory


@pytest.mark.slow
@pytest.mark.parametrize(
    ("lines", "key", "advice"),
    [
        ("optimzer=sgd", "optimzer", "Did you mean 'optimizer'?"),
        ("optimizer=adamww", "optimizer", "Did you mean 'adamw'?"),
        ("experiment=tiny", "experiment", "Did you mean 'bench/tiny'?"),
        ("trainer.epoch=3", "trainer.epoch", "Did you mean 'epochs'?"),
        ("+trainer.epoch=3", "trainer.epoch", "Did you mean 'epochs'?"),
        ("++model.hiden=[3]", "model.hiden", "Did you mean 'hidden'?"),
        ("+optimizer.adam.esp=1", "optimizer.adam.esp", "Did you mean 'eps'?"),
        ("optimizer.learning_rate=1", "optimizer.learning_rate", "'optimizer.lr'?"),
        ("lr=1", "lr", "Did you mean 'optimizer.lr'?"),
        ("model.batch_size=1", "model.batch_size", "Did you mean 'trainer.batch_size'?"),
        ("data=houses.csv", "data", "data=table data.path=houses.csv"),
        ("scheduler=none", "scheduler", "scheduler=constant"),
        ("model._target_=builtins.dict", "model._target_", "has no signature"),
        ("optimizer.momentum=0.5", "optimizer.momentum", "momentum is not in the chain"),
        ("optimizer=sgd optimizer.adam.b1=0.5", "optimizer.adam.b1", "adam is not in the chain"),
        ("optimizer.chain=[adm,lr]", "optimizer.chain", "Did you mean 'adam'?"),
        ("optimizer.chain=[adam]", "optimizer.chain", "lr exactly once"),
        ("optimizer.chain=[lr,lr]", "optimizer.chain", "lr exactly once"),
        ("optimizer.lr=nan", "optimizer.lr", "got nan"),
        ("optimizer.lr=fast", "optimizer.lr", "got 'fast'"),
        ("optimizer.lr=true", "optimizer.lr", "got true"),
        ("optimizer.lr.x=1", "optimizer.lr.x", "is one value"),
        ("optimizer.adam.b2=1", "optimizer.adam.b2", "below 1"),
        ("optimizer.clip_norm=-1", "optimizer.clip_norm", "above 0"),
        ("loss.delta=1", "loss.delta", "belongs to loss=huber"),
        ("loss=huber loss.delta=0", "loss.delta", "above 0"),
        ("loss.reduction=none", "loss.reduction", "must be a scalar"),
        ("data=diabetes loss=nll", "loss", "These do: mse, mae, huber, poisson"),
        ("model.hidden=64", "model.hidden", "in brackets"),
        ("model.hidden=[64,0]", "model.hidden", "at least 1"),
        ("model.activation=rellu", "model.activation", "Did you mean 'relu'?"),
        ("model.dropout=1", "model.dropout", "below 1"),
        ("model._target_=nowhere.Net", "model._target_", "no module 'nowhere'"),
        ("model._target_=toolkit.nn.MPL", "model._target_", "Did you mean 'MLP'?"),
        ("trainer.epochs=0", "trainer.epochs", "at least 1"),
        ("trainer.epochs=1.5", "trainer.epochs", "whole number"),
        ("trainer.micro_batches=0", "trainer.micro_batches", "at least 1"),
        ("trainer.micro_batches=65", "trainer.micro_batches", "cannot be cut"),
        ("trainer.epochs=1 trainer.steps=1", "trainer.steps", "not both"),
        ("trainer.monitor=val/acc", "trainer.monitor", "Did you mean 'val/accuracy'?"),
        ("trainer.monitor=test/accuracy", "trainer.monitor", "Did you mean 'val/accuracy'?"),
        ("trainer=3", "trainer", "expected a mapping"),
        (
            "scheduler=warmup_cosine scheduler.warmup_steps=600",
            "scheduler.warmup_steps",
            "leaves none",
        ),
        (
            "scheduler=warmup_cosine scheduler.warmup=0.2 scheduler.warmup_steps=3",
            "scheduler.warmup",
            "takes its place",
        ),
        ("optimizer.rl=0.1", "optimizer.rl", "Did you mean 'lr'?"),
        ("backend.ranks=2", "backend.ranks", "mpiexec"),
        ("backend.dtype=float16", "backend.dtype", "float32, float64"),
        ("data=table", "data.path", "is required"),
        ("data=table data.pth=x data.target=y", "data.pth", "Did you mean 'path'?"),
        ("data=table data.path=x.csv data.target=y", "data.path", "no file 'x.csv'"),
        ("data.val_fraction=0.9", "data.val_fraction", "nothing to train on"),
        ("tracking.uri=./mlruns", "tracking.uri", "sqlite:///"),
        ("hydra.run.dri=x", "hydra.run.dri", "Did you mean 'hydra.run.dir'?"),
        ("seed=1,2", "seed", "For a list write [1,2]"),
        ("seed=${nothing}", "seed", "'nothing' not found"),
    ],
)
def test_a_mistake_is_named_with_its_key_and_its_fix(refusal, lines, key, advice):
    message = refusal(*lines.split())
    assert message.split()[0].removesuffix(":") == key
    assert advice in message


@pytest.mark.slow
@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("trainer: {epoch: 1}", "trainer.epoch: there is no such setting. Did you mean 'epochs'?"),
        ("optimizer: {rms: {dekay: 1}}", "optimizer.rms.dekay: there is no such setting"),
        ("optimizer: sgd", "`- override /optimizer: sgd`"),
        ("defaults: [optimizer: sgd]", "`- override /optimizer: NAME`"),
        ("defaults: [/optimizer: sgd]", "`- override /optimizer: NAME`"),
        ("defaults: [override optimizer: sgd]", "`- override /optimizer: NAME`"),
        ("defaults: [override /optimiser: sgd]", "`- override /optimizer: NAME`"),
        ("defaults: [mine]", "includes itself"),
        ("optimizer.lr: 1", "write `lr:` indented under `optimizer:`"),
        ("optimizer:\n  lr:1", "a space after each colon"),
        ("optimizer:\n\tlr: 1", "not tabs"),
        ("epochs: 1", "Did you mean 'trainer.epochs'?"),
        ("loss: {delta: 1}", "belongs to loss=huber"),
        ("hydra: {sweeper: {params: {seed: '1,2'}}}", "hydra.sweeper.params is for toolkit -m"),
        ("defaults: [override /optimizer: sgdd]", "Did you mean 'sgd'?"),
        ("seed: 1\ntrainer: [", "mine.yaml, line"),
        ("seed: 1\nseed: 2", "duplicate key"),
        ("- seed", "not a list"),
    ],
)
def test_a_mistake_in_a_file_is_refused_too(refusal, write, content, message):
    write("experiments/mine.yaml", content)
    assert message in refusal("experiment=mine")


def test_a_sweeps_folder_is_refused_for_a_single_run(train, here):
    with pytest.raises(ValueError, match=r"hydra\.sweep\.dir is for sweeps"):
        train("hydra.sweep.dir=mine")
    assert not any(here.iterdir())


@pytest.mark.slow
def test_model_and_loss_follow_from_a_sequence_task(resolve):
    def choices(*lines):
        return [
            resolve(*lines, *FEW).config["choices"][group] for group in ("data", "model", "loss")
        ]

    assert choices("data=reverse") == ["reverse", "transformer", "cross_entropy"]
    assert choices("data=digit_lines") == choices("loss=ctc") == ["digit_lines", "cnn_1d", "ctc"]


def test_the_loss_follows_from_the_task_and_the_config_records_it(resolve):
    assert resolve().config["choices"]["loss"] == "cross_entropy"
    config = resolve("data=diabetes", "model.hidden=[5]").config
    assert (config["choices"]["loss"], config["choices"]["model"]) == ("mse", "mlp")
    assert config["loss"]["_target_"] == "toolkit.losses.mse"
    assert (config["trainer"]["monitor"], config["backend"]["threads"]) == ("val/rmse", 1)


def test_only_the_stages_in_use_are_kept(resolve):
    config = resolve(
        "optimizer.chain=[clip_norm,weight_decay,rms,lr]",
        "optimizer.weight_decay=0",
        "optimizer.clip_norm=2",
    ).config
    assert config["optimizer"].keys() == {"chain", "clip_norm", "rms", "lr"}
    assert config["optimizer"]["chain"] == ["clip_norm", "rms", "lr"]


@pytest.mark.slow
@pytest.mark.parametrize(
    "line",
    [
        "",
        "backend.fused=false",
        "optimizer.chain=[adam,lr,ema]",
        "optimizer=muon",
        "optimizer=adafactor",
    ],
)
def test_resolving_allocates_neither_weights_nor_optimizer_state(here, monkeypatch, line):
    monkeypatch.setattr(memory, "free_bytes", lambda: 1 << 40)
    resolver = Resolver()

    def resolve(width):
        resolver.resolve(
            [*map(parse, f"model.hidden=[{','.join([str(width)] * 7)}] {line}".split())]
        )

    resolve(8)  # This imports, and loads the data.
    # The placeholders count as one layer, though their pages are never touched. There are six.
    assert peak_bytes(resolve, 1200) < 3 * (4 * 1200**2)
