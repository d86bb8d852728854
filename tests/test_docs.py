"""The manual names everything, its links lead somewhere, and what it claims of examples holds.

test_manual.py runs each page from top to bottom.
"""

import inspect
import json
import re
import shlex
from pathlib import Path

import numpy as np
import pytest
import yaml
from sklearn.datasets import load_digits

import toolkit
from tests.runner.small import CONF, presets, resolved, resolver
from toolkit import data, losses, nn, ops, optim, schedules
from toolkit.build.sections.stage_specs import STAGES
from toolkit.cli.commands import lr_find, train
from toolkit.cli.main import COMMANDS
from toolkit.config.overrides import parse, parse_interval
from toolkit.train.observer import Observer

DOCS = Path(__file__).parents[1] / "docs"
README = DOCS.parent / "README.md"
PAGES = [README, *sorted(DOCS.glob("*.md"))]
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


def prose(file):
    return re.sub(r"^```.*?^```", "", file.read_text(), flags=re.DOTALL | re.MULTILINE)


def sections(file):
    """The text under each heading, by the anchor that GitHub gives it."""
    parts = re.split(r"^#+ (.*)\n", prose(file), flags=re.MULTILINE)
    anchors = (re.sub(r"[^\w -]", "", each.lower()).replace(" ", "-") for each in parts[1::2])
    return dict(zip(anchors, parts[2::2], strict=True))


def links(file):
    """The file and the anchor of each relative link."""
    found = re.findall(r"\]\((?!\w+:)([^)#]*)#?([^)]*)\)", prose(file))
    return [((file.parent / path).resolve() if path else file, anchor) for path, anchor in found]


def keys(config, prefix=""):
    for key, value in config.items():
        yield from keys(value, f"{prefix}{key}.") if isinstance(value, dict) else [prefix + key]


@pytest.mark.parametrize("file", PAGES, ids=lambda file: file.stem)
def test_no_link_is_dead(file):
    dead = [
        f"{target.name}#{anchor}"
        for target, anchor in links(file)
        if not target.exists() or (anchor and anchor not in sections(target))
    ]
    assert dead == []


def test_the_readme_lists_every_page():
    listed = re.findall(r"^\| \[.*?\]\(docs/(.*?)\)", README.read_text(), re.MULTILINE)
    assert sorted(listed) == [file.name for file in PAGES[1:]]


def test_the_reference_has_every_command_and_the_manual_no_other():
    row = r"^\| `toolkit \[?(\w[\w-]*)"
    assert set(re.findall(row, text_of("config"), re.MULTILINE)) == COMMANDS.keys()
    named = re.findall(r"`toolkit (\w[\w-]*)[ `]", "".join(map(prose, PAGES)))
    assert set(named) <= COMMANDS.keys()


def test_every_key_is_in_the_reference_or_in_a_section_that_it_links_to():
    reference = DOCS / "config.md"
    linked = (sections(target).get(anchor, "") for target, anchor in links(reference) if anchor)
    named = set(re.findall(r"`([\w.]+)`", "".join([prose(reference), *linked])))
    config = yaml.safe_load((CONF / "toolkit.yaml").read_text())
    groups = {name for each in config.pop("defaults") if isinstance(each, dict) for name in each}
    backends = (yaml.safe_load(file.read_text()) for file in CONF.glob("backend/*.yaml"))
    wanted = {*groups, *keys(config), *(key for each in backends for key in keys(each, "backend."))}
    assert wanted - named == set()


@pytest.mark.slow
@pytest.mark.parametrize(
    "module",
    [toolkit, data, nn, nn.init, ops, optim, losses, schedules],
    ids=lambda module: module.__name__,
)
def test_every_public_name_is_in_the_manual(module):
    package = module.__name__.rpartition(".")[2]
    code = rf"(`|\b{package}\.){{}}[`(.]"
    manual = "".join(map(prose, PAGES))
    assert [name for name in module.__all__ if not re.search(code.format(name), manual)] == []


@pytest.mark.parametrize("page", FAMILIES)
def test_every_preset_has_a_row(page):
    assert sorted(rows(page, "Presets")) == presets(GROUPS[page])


@pytest.mark.parametrize("page", FAMILIES)
def test_every_public_name_is_on_its_page(page):
    assert set(FAMILIES[page].__all__) <= set(re.findall(r"`(\w+)[`(]", text_of(page)))


@pytest.mark.parametrize("page", ["schedules", "losses"])
def test_every_setting_of_a_preset_is_on_its_page(page):
    group = GROUPS[page]
    settings = {key for name in presets(group) for key in resolver().composer.presets(group, name)}
    assert settings <= set(re.findall(r"`(?:scheduler\.)?(\w+)[`=]", text_of(page)))


def test_every_stage_has_a_row():
    assert rows("optimizers", "Stages").keys() == STAGES.keys()


@pytest.mark.parametrize("name", presets("optimizer"))
def test_an_optimizers_row_gives_its_chain_rate_and_range(name):
    preset = resolver().composer.presets("optimizer", name)
    _, chain, rate, ends, _ = rows("optimizers", "Presets")[name]
    stages, sweep = chain.split(", "), parse_interval(preset["search"].get("lr", ""))
    if name != "lbfgs":
        stages.insert(stages[0] == "sam", "clip_norm")
    assert (stages, float(rate)) == (preset["chain"], preset["lr"])
    assert [float(x) for x in ends.split(" to ") if x] == (
        [sweep.start, sweep.end] if sweep else []
    )


def test_the_schedules_are_shown_with_their_arguments():
    for name, cells in rows("schedules", "In Python").items():
        shown = re.findall(r"[(,] ?(\w+)", cells[0])
        assert shown == list(inspect.signature(getattr(schedules, name)).parameters)


@pytest.mark.parametrize("page", [*FAMILIES, "components"])
def test_python_examples_hold(page):
    [example] = [block for block in blocks(page, "python") if not block.startswith("# ")]
    assert "\nassert " in example
    exec(example, {})


@pytest.mark.slow
@pytest.mark.parametrize("page", FAMILIES)
def test_commands_and_yaml_examples_are_valid(page, write):
    for line in commands(page):
        words = [*shlex.split(line)[1:], "tracking.enabled=false", "backend.fused=false"]
        if words[0] == "lr-find":
            assert lr_find.main(words[1:]) == 0
        else:
            assert len(resolver().resolve([*map(parse, words)]).overrides) == len(words)
    [example] = blocks(page, "yaml")
    write("experiments/example.yaml", example)
    words = "experiment=example trainer.epochs=1 tracking.enabled=false backend.fused=false"
    assert train.main(words.split()) == 0


@pytest.fixture
def own_files(write):
    for block in [*blocks("stages", "python"), *blocks("components", "python")]:
        if file := re.match(r"# (\w+\.py)\n", block):
            write(file[1], block)


@pytest.mark.slow
@pytest.mark.parametrize("fused", [True, False])
@pytest.mark.parametrize("name", ["prodigy", "sam"])
def test_the_manuals_short_optimizers_follow_the_built_in_ones(name, fused, own_files):
    def trained(*lines):
        run = "backend.dtype=float64 model.hidden=[16] model.dropout=0.2 trainer.steps=120"
        trainer = resolved(" ".join([f"backend.fused={fused}", *lines]), run).build()
        start = trainer.learner.weights.params.flat.copy()
        trainer.fit(Observer())
        assert abs(trainer.learner.weights.params.flat - start).max() > 0.1
        return trainer.learner.weights.params.flat

    [line] = [each for each in commands("stages") if f"my_{name}" in each]
    own = trained(*shlex.split(line)[1:])
    np.testing.assert_allclose(own, trained(f"optimizer={name}"), rtol=0, atol=1e-10)
    assert len(Path(f"my_{name}.py").read_text().splitlines()) <= 20


@pytest.mark.slow
@pytest.mark.parametrize("line", [*commands("stages"), *commands("components")])
def test_an_own_component_learns_as_the_page_says(line, own_files, here):
    # Only stages are said to be compiled.
    steps = 300 if "prodigy" in line or "vae" in line else 40
    quick = [
        f"trainer.steps={steps}",
        "tracking.enabled=false",
        f"backend.fused={'custom' in line}",
    ]
    assert train.main([*shlex.split(line)[1:], *quick]) == 0
    results = [json.loads(file.read_text()) for file in here.rglob("result.json")]
    assert len({result["weights_sha256"] for result in results}) == (2 if " -m " in line else 1)
    for result in results:
        metrics = result["metrics"]
        if "vae" in line:
            images = load_digits().images
            assert metrics["val/loss"] < 0.7 * images.var(0).mean() / images.var()  # The mean image
        else:
            assert metrics.get("val/accuracy", 0) > 0.7 or metrics["val/r2"] > 0.2
