"""The reference pages name everything, and their examples work."""

import inspect
import json
import re
import shlex
from pathlib import Path

import pytest
from hydra.core.override_parser.overrides_parser import OverridesParser

from tests.runner.small import planner, presets
from toolkit import losses, optim, schedules
from toolkit.cli import lr_find, train
from toolkit.runner.overrides import parse
from toolkit.runner.stages import STAGES

DOCS = Path(__file__).parents[1] / "docs"
FAMILIES = {"optimizers": optim, "schedules": schedules, "losses": losses}
GROUPS = {"optimizers": "optimizer", "schedules": "scheduler", "losses": "loss"}


def text_of(page):
    return (DOCS / f"{page}.md").read_text()


def blocks(page, language):
    return re.findall(rf"^```{language}\n(.*?)^```", text_of(page), re.DOTALL | re.MULTILINE)


def commands(page):
    return [line for block in blocks(page, "sh") for line in block.splitlines()]


def rows(page, heading):
    """The cells of each table row in a section, under each name in its first cell."""
    section = text_of(page).partition(f"\n## {heading}\n")[2].partition("\n## ")[0]
    table = [re.split(r"(?<!\\)\|", line)[1:-1] for line in section.splitlines() if line[:1] == "|"]
    return {
        name: [cell.strip() for cell in cells]
        for cells in table
        for name in re.findall(r"`(\w+)[`(]", cells[0])
    }


@pytest.mark.parametrize("page", FAMILIES)
def test_every_preset_has_a_row(page):
    assert sorted(rows(page, "Presets")) == presets(GROUPS[page])


@pytest.mark.parametrize("page", FAMILIES)
def test_every_public_name_is_on_its_page(page):
    assert set(FAMILIES[page].__all__) <= set(re.findall(r"`(\w+)[`(]", text_of(page)))


@pytest.mark.parametrize("page", ["schedules", "losses"])
def test_every_setting_of_a_preset_is_on_its_page(page):
    group = GROUPS[page]
    settings = {key for name in presets(group) for key in planner().loader.preset(group, name)}
    assert settings <= set(re.findall(r"`(?:scheduler\.)?(\w+)[`=]", text_of(page)))


def test_every_stage_has_a_row():
    assert rows("optimizers", "Stages").keys() == STAGES.keys()


@pytest.mark.parametrize("name", presets("optimizer"))
def test_an_optimizers_row_gives_its_chain_rate_and_range(name):
    preset = planner().loader.preset("optimizer", name)
    _, chain, rate, ends, _ = rows("optimizers", "Presets")[name]
    sweep = OverridesParser.create().parse_override(f"lr={preset['search']['lr']}").value()
    assert ["clip_norm", *chain.split(", ")] == preset["chain"]
    assert [*map(float, [rate, *ends.split(" to ")])] == [preset["lr"], sweep.start, sweep.end]


def test_the_schedules_are_shown_with_their_arguments():
    for name, cells in rows("schedules", "In Python").items():
        shown = re.findall(r"[(,] ?(\w+)", cells[0])
        assert shown == list(inspect.signature(getattr(schedules, name)).parameters)


@pytest.mark.parametrize("page", [*FAMILIES, "components"])
def test_python_examples_hold(page):
    [example] = [block for block in blocks(page, "python") if not block.startswith("# ")]
    assert "\nassert " in example
    exec(example, {})


@pytest.mark.parametrize("page", FAMILIES)
def test_commands_and_yaml_examples_are_valid(page, write):
    for line in commands(page):
        words = [*shlex.split(line)[1:], "tracking.enabled=false", "backend.fused=false"]
        if words[0] == "lr-find":
            assert lr_find.main(words[1:]) == 0
        else:
            assert len(planner().plan([*map(parse, words)]).overrides) == len(words)
    [example] = blocks(page, "yaml")
    write("experiments/example.yaml", example)
    words = "experiment=example trainer.epochs=1 tracking.enabled=false backend.fused=false"
    assert train.main(words.split()) == 0


@pytest.mark.parametrize("line", commands("components"))
def test_an_own_component_learns_as_the_page_says(line, write, here):
    for block in blocks("components", "python"):
        if file := re.match(r"# (\w+\.py)\n", block):
            write(file[1], block)
    # Only the stage is said to be compiled.
    quick = ["trainer.steps=40", "tracking.enabled=false", f"backend.fused={'custom' in line}"]
    assert train.main([*shlex.split(line)[1:], *quick]) == 0
    results = [json.loads(file.read_text()) for file in here.rglob("result.json")]
    assert len({result["weights_sha256"] for result in results}) == (2 if " -m " in line else 1)
    for result in results:
        metrics = result["metrics"]
        assert metrics.get("val/accuracy", 0) > 0.7 or metrics["val/r2"] > 0.2
