"""Every key of Hydra's own config has its effect, or is refused by name."""

import functools
import json
import os
from pathlib import Path

import pytest
import yaml
from hydra import compose, initialize
from hydra.core.global_hydra import GlobalHydra
from omegaconf import OmegaConf

from tests.config.hydra_keys.listening import EAR, TINY, heard
from toolkit.config.compose import Composer
from toolkit.config.overrides import parse
from toolkit.errors import UnknownKeyError, UserError
from toolkit.runner.resolve import Resolver
from toolkit.settings import spelled
from toolkit.storage import SweepFolder
from toolkit.sweep.driver import start_sweep
from toolkit.tracking.uploader import Uploader
from toolkit.train.observer import Observer

DIRNAME = "hydra.job.config.override_dirname"
FOR_BOTH = {
    "hydra.callbacks": {"ear": {"_target_": "ear.Ear"}},
    "hydra.job.name": "named",
    "hydra.job.env_set": {"HEARD": "yes"},
    f"{DIRNAME}.kv_sep": "-",
    f"{DIRNAME}.item_sep": "+",
    f"{DIRNAME}.exclude_keys": ["experiment", "tracking.enabled", "backend.fused"],
}
WORKING = {
    "run": FOR_BOTH | {"hydra.run.dir": "mine", "hydra.mode": "RUN"},
    "sweep": FOR_BOTH
    | {"hydra.sweep.dir": "mine", "hydra.sweep.subdir": "n/${hydra.job.num}"}
    | {"hydra.mode": "MULTIRUN", "hydra.sweeper.params": {"seed": "4,5"}},
}
# A file may serve both kinds, so it may say where the other one goes.
OF_THE_OTHER = {
    "run": ("hydra.sweep.dir", "hydra.sweep.subdir", "hydra.launcher._target_"),
    "sweep": ("hydra.run.dir",),
}
WHAT_WE_DO = {
    *("hydra/output=default", "hydra/env=default", "hydra/launcher=basic", "hydra/sweeper=basic"),
    *("hydra/help=default", "hydra/hydra_help=default"),
    *(f"hydra/{x}_logging={y}" for x in ("job", "hydra") for y in ("none", "disabled")),
}


def leaves(node, key):
    if not (isinstance(node, dict) and node):
        return {key: node}
    return {k: x for name in node for k, x in leaves(node[name], f"{key}.{name}").items()}


@functools.cache
def hydras_own():
    """The keys of a plain Hydra app with their defaults, and every option of its groups."""
    with initialize(version_base="1.3"):
        node = compose(return_hydra_config=True).hydra
        loader = GlobalHydra.instance().config_loader()
        options = [f"{x}={y}" for x in node.runtime.choices for y in loader.get_group_options(x)]
    return leaves(OmegaConf.to_container(node), "hydra"), options


def other_value(key, default):
    if key in WORKING["sweep"] | WORKING["run"]:
        return (WORKING["run"] | WORKING["sweep"])[key]
    if key in ("hydra.job.chdir", "hydra.verbose") or isinstance(default, bool):
        return True
    return (
        ["PATH"] if isinstance(default, list) else 3 if key.endswith(("num", "size")) else "other"
    )


def written(value):
    if isinstance(value, dict):
        return "{" + ",".join(f"{key}:{written(x)}" for key, x in value.items()) + "}"
    return f"'{value}'" if isinstance(value, str) else spelled(value)


def nested(values):
    config = OmegaConf.create()
    for key, value in values.items():
        OmegaConf.update(config, key, value)
    return OmegaConf.to_yaml(config)


def start(kind, lines, composer):
    if kind == "run":
        return Resolver(composer).resolve([parse(line) for line in [*TINY, *lines]])
    with Uploader() as uploader:
        return start_sweep("sweep", [*TINY, *lines], composer, Observer(), uploader)


def assert_refused(kind, lines, composer, key):
    with pytest.raises(UserError) as caught:
        start(kind, lines, composer)
    assert not isinstance(caught.value, UnknownKeyError), f"{key} needs a rule"
    assert caught.value.key == key or key.startswith(caught.value.key + "."), caught.value
    assert caught.value.key.count(".") or "/" in key
    assert not Path("outputs").exists()


@pytest.mark.slow
def test_every_key_that_has_no_effect_is_refused_by_name(write):
    composer, sections = Composer(), set()
    for number, (key, default) in enumerate(hydras_own()[0].items()):
        value, section = other_value(key, default), tuple(key.split(".")[:3])
        write(f"experiments/e{number}.yaml", nested({key: value}))
        for kind in (kind for kind in WORKING if key not in WORKING[kind]):
            assert_refused(kind, [f"{key}={written(value)}"], composer, key)
            # Hydra itself refuses a search path in an experiment.
            if section not in sections and key not in (*OF_THE_OTHER[kind], "hydra.searchpath"):
                assert_refused(kind, [f"experiment=e{number}"], composer, key)
        sections.add(section)


@pytest.mark.slow
def test_every_option_of_a_group_is_what_happens_anyway_or_is_refused(write):
    composer, options = Composer(), {*hydras_own()[1]}
    assert options > WHAT_WE_DO
    for number, line in enumerate(sorted(options - WHAT_WE_DO)):
        group, _, name = line.partition("=")
        assert_refused("run", [line], composer, group)
        if group != "hydra/launcher":  # The launchers have tests of their own.
            write(f"experiments/e{number}.yaml", f"defaults: [override /{group}: {name}]")
            assert_refused("sweep", [line], composer, group)
            assert_refused("run", [f"experiment=e{number}"], composer, group)
    usual = ["hydra.job.chdir=false", "hydra.output_subdir=null", "hydra.verbose=false"]
    for left_out in ("=none", "=disabled"):
        lines = [*usual, *(line for line in WHAT_WE_DO if not line.endswith(left_out))]
        assert start("run", lines, composer).to_config() == start("run", [], composer).to_config()
    assert start("sweep", lines, composer).status == "finished"


@pytest.mark.slow
@pytest.mark.parametrize("place", ["command", "file"])
@pytest.mark.parametrize("kind", WORKING)
def test_every_other_key_has_its_effect(says, write, here, kind, place):
    assert WORKING[kind].keys() <= hydras_own()[0].keys()
    write("ear.py", EAR), write("experiments/e.yaml", nested(WORKING[kind]))
    lines = [f"{key}={written(value)}" for key, value in WORKING[kind].items()]
    says(0, *TINY, *(lines if place == "command" else ["experiment=e"]))
    jobs = sorted(heard("on_job_start"), key=lambda each: each["seed"])
    seen = [(x["folder"], x["dirname"], x["name"], x["variable"]) for x in jobs]
    folders = {"mine": ""} if kind == "run" else {"mine/n/0": "seed-4+", "mine/n/1": "seed-5+"}
    assert seen == [
        (str(here / folder), f"model-linear+{seed}trainer.steps-2", "named", "yes")
        for folder, seed in folders.items()
    ]
    record = "run.json" if kind == "run" else "sweep.json"
    assert json.loads((here / "mine" / record).read_text())["name"] == "named"
    assert all((here / folder / "result.json").exists() for folder in folders)
    assert "HEARD" not in os.environ


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("hydra.job.nmae=x", "Did you mean 'hydra.job.name'?"),
        ("hydra.job=3", "expected a mapping"),
        ("hydra=3", "expected a mapping"),
        ("hydra.job.name.first=x", "is one value"),
        ("hydra.mode=multirun", "[RUN, MULTIRUN]"),
        ("hydra.mode=MULTIRUN", "toolkit.grid"),
        ("hydra.job.env_set=[A]", "hydra.job.env_set: expected a mapping"),
        ("hydra.job.env_set.A=[1]", "expected text or a number"),
        ("hydra.job.env_set.A=http://ann:hunter2@127.0.0.1:9", "would store a credential"),
        (f"{DIRNAME}.exclude_keys=seed", "A list is written in brackets"),
        ("hydra.callbacks.x=ear.Ear", "hydra.callbacks.x: expected a mapping"),
        ("hydra.callbacks.x.tag=1", "hydra.callbacks.x._target_ is missing"),
        ("hydra.callbacks.x._target_=ear.Eer", "Did you mean 'Ear'?"),
        ("hydra.callbacks.x={_target_:ear.Ear,tga:1}", "Did you mean 'tag'?"),
        ("hydra.sweeper.params=3", "expected a mapping such as"),
        ("hydra.sweeper.params={seed:[1,2]}", "Write '1,2' to sweep"),
        ("hydra.sweeper.params.hydra.job.name=a,b", "cannot be swept"),
        ("hydra/sweeper=optuna", "use toolkit tune"),
        ("hydra/callbacks=mine", "there is no hydra/callbacks 'mine'"),
        ("seed=${hydra:job.num}", "only a trial has a number"),
        ("hydra.run.dir=out/${hydra.job.num}", "only a trial has a number"),
        ("tracking.name=${hydra:runtime.output_dir}", "cannot be interpolated"),
    ],
)
def test_a_mistake_in_one_of_hydras_keys_is_explained(refusal, write, line, message):
    write("ear.py", EAR)
    assert message in refusal(line)


def test_a_file_of_the_group_output_names_the_folder(resolve, write):
    write("conf/hydra/output/mine.yaml", "# @package hydra\nrun: {dir: 'runs/${hydra.job.name}'}")
    assert resolve("hydra/output=mine", "hydra.job.name=x").spec.folder == "runs/x"


def test_a_run_without_these_keys_stores_none(train):
    assert "hydra" not in yaml.safe_load((train(*TINY).path / "config.yaml").read_text())


@pytest.mark.parametrize("command", ["resume", "replay", "refit"])
def test_a_stored_run_refuses_other_keys_and_takes_what_happens_anyway(says, train, command):
    train(*TINY, "hydra.run.dir=run")
    assert "hydra.job.name" in says(2, command, "run", "hydra.job.name=x")
    assert "hydra/launcher" in says(2, command, "run", "hydra/launcher=joblib")
    says(0, command, "run", "hydra.job.chdir=false", "hydra/job_logging=none")


def test_a_stored_sweep_does_so_too(says, here):
    says(0, "-m", *TINY, "hydra.sweep.dir=s")
    assert "hydra.sweep.subdir: a sweep's trials" in says(2, "resume", "s", "hydra.sweep.subdir=x")
    says(0, "resume", "s", "hydra.job.chdir=false", "hydra.mode=MULTIRUN")
    assert SweepFolder(here / "s").current_state().status == "finished"
