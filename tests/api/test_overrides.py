from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from omegaconf import OmegaConf

from toolkit import UserError, nn
from toolkit.api.overrides import lines_of
from toolkit.config.compose import Composer
from toolkit.config.overrides import parse, parse_sweep


@pytest.fixture(scope="module")
def composer():
    return Composer()


@pytest.mark.parametrize(
    ("overrides", "expected"),
    [
        ({"optimizer": "muon", "optimizer.lr": 1e-5}, ["optimizer=muon", "optimizer.lr=1e-05"]),
        (
            {"trainer": {"steps": np.int32(3), "target": None}},
            ["trainer.steps=3", "trainer.target=null"],
        ),
        ({"model.hidden": np.array([4, 2]), "a.b": False}, ["model.hidden=[4,2]", "a.b=false"]),
        ({"trainer.costs": {"a b": 5, 1: 2.5}}, ["trainer.costs={'a b':5,1:2.5}"]),
        (
            {"data.target": "null", "data.path": Path("a b/c")},
            ["data.target='null'", "data.path='a b/c'"],
        ),
        ({"model._target_": nn.MLP}, ["model._target_=toolkit.nn.dense.MLP"]),
        ("seed=1 'data.target=a b'", ["seed=1", "data.target=a b"]),
    ],
)
def test_values_are_written_as_on_the_command_line(overrides, expected):
    assert lines_of(overrides) == expected


WORDS = st.text("ab1 ,:='\"\\[]{}()é.-", min_size=1, max_size=6)


@pytest.mark.slow
@settings(derandomize=True, max_examples=300, deadline=None)
@given(st.lists(WORDS | st.integers() | st.floats(allow_nan=False) | st.booleans() | st.none()))
def test_a_list_comes_back_as_it_was(values):
    [line] = lines_of({"model.own": values})
    assert repr(parse(line).value) == repr(values)


@pytest.mark.slow
@settings(derandomize=True, max_examples=300, deadline=None)
@given(WORDS.filter(lambda name: "\\" not in name))
def test_a_column_name_is_taken_whole(composer, name):
    [target, drop] = lines_of({"data.target": name, "data.drop": [name, "b"]}, composer)
    assert [each.value for each in parse_sweep(target, composer)] == [name]
    assert [each.value for each in parse_sweep(drop, composer)] == [[name, "b"]]


@pytest.mark.parametrize(
    ("key", "value", "expected"),
    [
        ("optimizer", ["sgd", "adamw"], "sgd,adamw"),
        ("seed", range(3), "0,1,2"),
        ("seed", pd.Series([4, 2]), "4,2"),
        ("model.hidden", OmegaConf.create([8, 4]), "[8,4]"),
        ("backend.dtype", {"float64", "float32"}, "float32,float64"),
        ("backend.dtype", np.float64, "float64"),
        ("optimizer.lr", np.array([0.1, 0.5]), "0.1,0.5"),
        ("optimizer.lr", "tag(log, interval(0.1, 1))", "tag(log, interval(0.1, 1))"),
        ("model.hidden", [8, 4], "[8,4]"),
        ("model.hidden", [[8], (4, 4)], "[8],[4,4]"),
        ("model.own", (8, 4), "[8,4]"),
        ("model.own", [8, 4], "8,4"),
        ("optimizer.chain", ["adam", "lr"], "[adam,lr]"),
        ("trainer.metrics", ["mcc", "log_loss"], "[mcc,log_loss]"),
        ("trainer.batch_size", [8, 16], "8,16"),
        ("study.tasks", ["a", "b"], "[a,b]"),
        ("study.space.model.activation", ["relu", "gelu"], "relu,gelu"),
    ],
)
def test_a_list_gives_alternatives_unless_the_setting_is_one(composer, key, value, expected):
    assert lines_of({key: value}, composer) == [f"{key}={expected}"]


@pytest.mark.parametrize(
    ("overrides", "message"),
    [
        (np.ones((3, 2)), "Give data as data="),
        ("data.target=it's", "Give them as a dict"),
        ({"optimizer": ("sgd", "adam")}, r"give a list: \['sgd', 'adam'\]"),
        ({1: 2}, "expected keys such as"),
        ({"seed": []}, "seed: expected at least one value"),
        ({"loss._target_": lambda x: x}, "loss._target_: .* defined at the top of a module"),
        ({"model": nn.ReLU()}, "model: expected a number, text"),
    ],
)
def test_what_cannot_be_written_is_refused(composer, overrides, message):
    with pytest.raises(UserError, match=message):
        lines_of(overrides, composer)
