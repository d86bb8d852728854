"""The search ranges that follow from a chain."""

import pytest

from tests.build.sections.chains import OWN
from tests.runner.small import presets
from tests.sweep.studies import TINY
from toolkit.config.compose import Composer
from toolkit.config.overrides import parse
from toolkit.settings import dotted
from toolkit.sweep.search.ranges import optimizer_ranges

COMPOSER = Composer()
SGD, ADAM = "tag(log, interval(1e-3, 1.0))", "tag(log, interval(1e-4, 0.1))"
DECAY, MOMENTUM = "tag(log, interval(1e-4, 0.3))", "interval(0.5, 0.98)"
POLYAK, MEMORY = "tag(log, interval(0.03, 10.0))", "tag(log, int(interval(3, 50)))"


def ranges(line, composer=COMPOSER):
    found = optimizer_ranges(composer.draft([*map(parse, line.split())]), composer)
    return {key: x for key, x in found.items() if x is not None}


@pytest.mark.slow
@pytest.mark.parametrize("name", presets("optimizer"))
def test_a_preset_has_its_own_ranges(name):
    assert ranges(f"optimizer={name}") == dotted(COMPOSER.presets("optimizer", name)["search"])


@pytest.mark.parametrize(
    ("line", "expected"),
    [
        ("optimizer.chain=[lr]", {"lr": SGD}),
        ("optimizer.chain=[weight_decay,momentum,lr]", {"lr": SGD, "momentum": MOMENTUM}),
        ("optimizer=sgd optimizer.chain=[adam,weight_decay,lr]", {"lr": ADAM}),
        (
            "optimizer.chain=[lion,weight_decay,lr]",
            {
                "lr": "tag(log, interval(1e-5, 1e-2))",
                "weight_decay": "tag(log, interval(1e-4, 3.0))",
            },
        ),
        (
            "optimizer.chain=[adam,weight_decay,lr,ema]",
            {"lr": ADAM, "weight_decay": DECAY, "ema": "interval(0.9, 0.999)"},
        ),
        ("optimizer.chain=[ademamix,lr]", {"lr": ADAM, "ademamix.alpha": "interval(1.0, 8.0)"}),
        ("optimizer.chain=[lr,polyak]", {"lr": [1.0], "polyak.max_learning_rate": POLYAK}),
        ("optimizer.chain=[lbfgs,lr,wolfe]", {"lr": [1.0], "lbfgs.memory_size": MEMORY}),
        ("optimizer.chain=[lbfgs,lr]", {"lr": SGD, "lbfgs.memory_size": MEMORY}),
        ("optimizer.chain=[momentum,lr] optimizer.momentum=0", {"lr": SGD}),
        ("optimizer.chain=[momentum,lr] optimizer.search.lr=null", {"momentum": MOMENTUM}),
        ("optimizer.chain=[momentum,lr] ~optimizer.search.lr", {"momentum": MOMENTUM}),
        ("optimizer.chain=[momentum,lr] optimizer.search=null", {}),
        ("optimizer.chain=[lr] optimizer.search.lr='interval(1,2)'", {"lr": "interval(1,2)"}),
    ],
)
def test_a_changed_chain_has_the_ranges_of_its_stages(line, expected):
    assert ranges(line) == expected


def test_an_own_stage_gets_a_wide_range_of_rates(write):
    write("rules.py", OWN)
    line = "optimizer.chain=[signum,lr] optimizer.custom.signum._target_=rules.signum"
    assert ranges(line, Composer()) == {"lr": "tag(log, interval(1e-5, 1.0))"}


def test_an_own_preset_inherits_no_range_that_was_meant_for_other_stages(write):
    write("conf/optimizer/heavy.yaml", "defaults: [adamw]\nchain: [momentum, lr]\n")
    write("conf/optimizer/given.yaml", "chain: [momentum, lr]\nsearch: {lr: 'interval(1,2)'}\n")
    write("conf/optimizer/fixed.yaml", "chain: [momentum, lr]\n")
    assert ranges("optimizer=heavy", Composer()) == {"lr": SGD, "momentum": MOMENTUM}
    assert ranges("optimizer=given", Composer()) == {"lr": "interval(1,2)"}
    assert ranges("optimizer=fixed", Composer()) == {}


@pytest.mark.slow
def test_a_chain_that_finds_its_own_steps_runs_at_a_rate_of_1(study):
    summary = study(f"compare optimizer.chain=[adam,lr],[lr,polyak] {TINY}")
    [polyak] = [x for x in summary["verdict"]["candidates"] if "polyak" in x["name"]]
    assert polyak["point"]["optimizer.lr"] == "1.0"
    assert {x["lr"] for x in summary["trials"] if "polyak" in x["candidate"]} == {1.0}
