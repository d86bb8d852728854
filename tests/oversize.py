"""Every numeric key at 0, −1 and 1e12, under caps on memory and time. It runs as its own process.

Keys are found in the signatures that the presets name, so a new one is covered by itself.
"""

import contextlib
import functools
import gc
import inspect
import io
import json
import os
import random
import resource
import signal
import sys
import tempfile
import traceback
from pathlib import Path
from typing import get_args

import threadpoolctl

from toolkit.backend.settings import BackendSettings
from toolkit.build.sections.sequential import _SUPPLIED, LAYERS
from toolkit.build.sections.stage_specs import STAGES
from toolkit.cli import running, studies
from toolkit.cli.commands import train
from toolkit.cli.main import main
from toolkit.config.components import locate
from toolkit.config.compose import Composer
from toolkit.config.draft import Draft
from toolkit.config.schema import StudySettings, SweepSettings, TrackingSettings, TrainerSettings
from toolkit.data.augmentation import Augmentation
from toolkit.settings import annotations

MEMORY_BYTES, SECONDS = 2 << 30, 10
VALUES = ("0", "-1", "1e12")
BASE = "tracking.enabled=false backend.fused=false trainer.steps=2 trainer.batch_size=8"
FEW = "data.examples=16 data.val_examples=4 data.test_examples=4"
NOISE = "data=noise data.examples=16 data.shape=[4] data.classes=2"
IMAGES = f"{NOISE} data.shape=[8,8,2]"
TOKENS = "data=random_text data.examples=8 data.context=4"
THIN = "model.width=8 model.layers=1"
STUDY = "data=friedman data.examples=30 model=linear study.trials=1"
# What each choice needs in order to run.
NEEDS = {
    "data=arrays": "data.path=a.npz",
    "data=digit_lines": FEW,
    "data=images": "data.path=images",
    "data=mnist": "data.path=mnist",
    "data=fashion_mnist": "data.path=mnist",
    "data=noise": NOISE,
    "data=random_text": f"{TOKENS} {THIN}",
    "data=reverse": f"{FEW} {THIN}",
    "data=table": "data.path=t.csv data.target=y",
    "data=text": f"data.path=t.csv data.context=4 {THIN}",
    "model=cnn": IMAGES,
    "model=resnet": IMAGES,
    "model=transformer": f"{TOKENS} {THIN}",
    **{f"loss={x}": "data=diabetes" for x in ("poisson", "tweedie", "quantile", "gaussian_nll")},
    "loss=huber": "data=friedman data.examples=30",
    "loss=ctc": f"data=digit_lines {FEW}",
}
# An endless run is valid, so these end by their patience.
ENDLESS = "trainer.patience=1 trainer.eval_every=1 optimizer.lr=0 trainer.shuffle=false"


class TooSlow(BaseException):
    pass


def numeric_keys(target, skipped=()):
    """Each argument that takes numbers, with a pattern for its value."""

    def takes_numbers(annotation):
        return annotation in (int, float) or any(map(takes_numbers, get_args(annotation)))

    for name, annotation in annotations(target).items():
        default = inspect.signature(target).parameters[name].default
        if name not in skipped and takes_numbers(annotation):
            is_list = isinstance(default, tuple) or "list" in str(annotation) or name == "shape"
            yield name, "[{}]" if is_list else "{}"


def presets(composer):
    supplied = (
        "steps",
        "input_shape",
        "in_features",
        "out_features",
        "num_tokens",
        "strength",
        "blank",
    )
    for group in ("data", "model", "loss", "scheduler"):
        for option in composer.options(group):
            choice, preset = f"{group}={option}", composer.presets(group, option)
            target = preset["_target_"]
            needs = NEEDS.get(choice, "" if group == "data" else NOISE)
            if group == "scheduler" and option != "join":  # The same, without composing anew.
                choice = f"scheduler._target_={target}"
            keys = {name: "{}" for name, x in preset.items() if type(x) in (int, float)}
            for name, pattern in (keys | dict(numeric_keys(locate(target), supplied))).items():
                yield f"{choice} {needs}", f"{group}.{name}={pattern}"
    yield f"{NOISE} loss=weighted_sum", "loss.terms.cross_entropy={}"
    yield NOISE, "loss.weight=[1,{}]"
    yield NOISE, "trainer.sampling.0={}"
    yield f"{NOISE} optimizer.groups.head.match=output", "optimizer.groups.head.lr_scale={}"


def stages(composer):
    defaults = composer.draft([]).config["optimizer"]
    for name, stage in STAGES.items():
        chain = "lr" if name == "lr" else f"lr,{name}" if stage.follows_lr else f"{name},lr"
        context, settings = f"{NOISE} optimizer.chain=[{chain}]", defaults.get(name)
        context += " optimizer.masks.muon=kind:matrix" * (name == "muon")
        for key, pattern in numeric_keys(stage.make):
            if key == stage.number:
                yield context, f"optimizer.{name}={pattern}"
            elif isinstance(settings, dict) and key in settings:
                yield context, f"optimizer.{name}.{key}={pattern}"


def layers():
    required = {"kernel_size": 2, "embedding_dim": 8, "hidden_size": 4, "num_groups": 1, "cap": 1}
    for name, layer in LAYERS.items():
        parameters = inspect.signature(layer).parameters
        given = {k: x for k, x in required.items() if k in parameters}
        is_image = name.endswith(("2d", "_block")) and name != "transformer_block"
        data = (
            TOKENS if name == "embedding" else IMAGES if is_image else f"{NOISE} data.shape=[4,8]"
        )
        rest = "linear" if name == "embedding" else "flatten,linear"
        for key, pattern in numeric_keys(layer, _SUPPLIED):
            settings = ",".join(f"{k}:{x}" for k, x in (given | {key: pattern}).items())
            yield f"{data} model=sequential", f"model.layers=[{{{name}:{{{settings}}}}},{rest}]"


def sections():
    kinds = {"trainer": TrainerSettings, "tracking": TrackingSettings, "backend": BackendSettings}
    for section, kind in (kinds | {"augment": Augmentation}).items():
        for name, pattern in numeric_keys(kind, ["sampling"]):
            more = {"epochs": ENDLESS, "steps": ENDLESS, "device": "backend=cupy"}.get(name, "")
            yield f"{IMAGES} {more}", f"{section}.{name}={pattern}"
    yield NOISE, "seed={}"
    for section, kind in {"sweep": SweepSettings, "study": StudySettings}.items():
        for name, pattern in numeric_keys(kind):
            yield f"compare {STUDY} optimizer=sgd,adam study.seeds=2", f"{section}.{name}={pattern}"


def write_inputs():
    import numpy as np
    from PIL import Image

    numbers = np.random.default_rng(0).integers(0, 255, (40, 4, 4), np.uint8)
    np.savez("a.npz", x=numbers, y=np.arange(40) % 2)
    Path("t.csv").write_text("x,y\n" + "".join(f"{k % 7},{'ab'[k % 2]}\n" for k in range(40)))
    for place, image in enumerate(numbers):
        Path(f"images/{place % 2}").mkdir(parents=True, exist_ok=True)
        Image.fromarray(image).save(f"images/{place % 2}/{place}.png")
    Path("mnist").mkdir()
    for split in ("train", "t10k"):
        for name, x in {"images-idx3": numbers, "labels-idx1": numbers[:, 0, 0] % 2}.items():
            header = bytes([0, 0, 8, x.ndim]) + np.array(x.shape, ">i4").tobytes()
            Path(f"mnist/{split}-{name}-ubyte").write_bytes(header + x.tobytes())


def outcome(line):
    """The exit status of a command, or else what went wrong, and what it printed."""
    words = {word.partition("=")[0]: word for word in line.split()}
    if "trainer.epochs" in words:
        del words["trainer.steps"]
    commands = [words.pop(name) for name in ("compare", "-m", "tune") if name in words]
    said = io.StringIO()
    try:
        signal.setitimer(signal.ITIMER_PROF, SECONDS)  # Time on the processor, however busy it is.
        with contextlib.redirect_stdout(said), contextlib.redirect_stderr(said):
            return main([*commands, *words.values()]), said.getvalue()
    except (Exception, TooSlow):
        return "traceback", traceback.format_exc()
    finally:
        signal.setitimer(signal.ITIMER_PROF, 0)


def too_slow(number, frame):
    raise TooSlow


def every_key(seed):
    """A command for each key and value, in an order that the seed decides."""
    composer = Composer()
    cases = [*presets(composer), *stages(composer), *layers(), *sections()]
    lines = [f"{context} {key.replace('{}', value)}" for context, key in cases for value in VALUES]
    random.Random(seed).shuffle(lines)
    return lines


if __name__ == "__main__":
    resource.setrlimit(resource.RLIMIT_AS, (MEMORY_BYTES, MEMORY_BYTES))
    signal.signal(signal.SIGPROF, too_slow)
    # Repeating these would take most of the time.
    train.Composer = studies.Composer = functools.cache(Composer)
    running.parse = functools.cache(running.parse)
    os.fsync = lambda descriptor: None
    threadpoolctl.threadpool_limits = lambda *_: contextlib.nullcontext()
    Draft.folder = lambda *_: tempfile.mkdtemp(dir=".")
    write_inputs()
    for line in sys.argv[2:] or every_key(int(sys.argv[1])):
        gc.freeze()
        print(json.dumps([line, *outcome(f"{BASE} {line}")]), flush=True)
