"""`backend.name=…` is `backend=…`. Resolving and validating need no CuPy."""

import argparse

import pytest

from tests.runner.small import grid
from toolkit.build.stored import changed_config
from toolkit.cli.opening import take_backend
from toolkit.config.overrides import parse
from toolkit.runner.resolve import Resolver
from toolkit.storage import RunFolder
from toolkit.storage.stored_run import StoredRun


@pytest.mark.slow
@pytest.mark.parametrize("rest", ["numpy", "cupy", "cupy backend.tf32=true backend.device=1"])
def test_a_run_has_the_same_config_and_name(resolve, rest):
    named, chosen = (resolve(*f"{key}={rest}".split()) for key in ("backend.name", "backend"))
    assert named.config == chosen.config
    assert (named.spec.name, named.spec.overrides) == (chosen.spec.name, chosen.spec.overrides)
    assert named.config["choices"]["backend"] == rest.split()[0]


def test_a_sweep_has_the_same_trials(here):
    named, chosen = (grid([f"{x}=numpy,cupy"], Resolver()) for x in ("backend.name", "backend"))
    assert named == chosen


def test_a_file_chooses_by_the_name_too(resolve, write):
    write("experiments/mine.yaml", "backend: {name: cupy, dtype: float64, tf32: true}")
    named = resolve("experiment=mine").config
    chosen = resolve("backend=cupy", "backend.dtype=float64", "backend.tf32=true").config
    assert (named["backend"], named["choices"]["backend"]) == (chosen["backend"], "cupy")


@pytest.mark.slow
@pytest.mark.parametrize("key", ["backend", "backend.name"])
@pytest.mark.parametrize("text", ["backend: {name: cupy}", "defaults: [override /backend: cupy]"])
def test_the_command_line_wins_over_a_file(resolve, write, key, text):
    write("experiments/mine.yaml", text)
    assert (
        resolve("experiment=mine", f"{key}=numpy").config["backend"] == resolve().config["backend"]
    )


def test_an_unknown_name_is_refused_as_a_choice(refusal):
    assert "there is no backend 'cuppy'" in refusal("backend.name=cuppy")


@pytest.mark.slow
def test_a_stored_run_takes_it(train, says):
    path = train().path
    run = StoredRun(RunFolder(path), False)
    named, chosen = (changed_config(run, [parse(f"{x}=cupy")]) for x in ("backend.name", "backend"))
    assert named == chosen
    for command in (["eval", str(path)], ["predict", str(path), "--split", "test"]):
        assert says(0, *command, "backend.name=numpy") == says(0, *command, "backend=numpy")


def test_the_commands_that_open_a_model_take_it_as_its_place():
    flags = argparse.Namespace(overrides=["backend.name=cupy", "backend.device=1", "data.sheet=a"])
    take_backend(flags)
    assert (flags.place, flags.overrides) == ({"backend": "cupy", "device": 1}, ["data.sheet=a"])
