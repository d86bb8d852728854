"""The command that exports an optimizer. tests/peers runs the code that it writes."""

import ast

import pytest

from tests.runner.small import trained
from tests.sweep.studies import QUIET, SMALL, TINY, summary_of


def export(says, status, run, library="optax", output="tuned.py"):
    return says(status, "export", str(run), "--optimizer", library, "-o", output)


@pytest.mark.slow
@pytest.mark.parametrize("library", ["optax", "torch"])
def test_a_study_gives_its_recommended_setting_in_a_few_lines(says, here, library):
    says(0, *f"compare optimizer=sgd,adamw {SMALL} {QUIET} {TINY} hydra.sweep.dir=s".split())
    assert export(says, 0, "s", library) == "Wrote tuned.py\n"
    source, point = (
        (here / "tuned.py").read_text(),
        summary_of(here / "s")["verdict"]["candidates"][0]["point"],
    )
    numbers = {x.value for x in ast.walk(ast.parse(source)) if isinstance(x, ast.Constant)}
    assert {*map(float, point.values())} <= numbers
    assert len(source.splitlines()) < 60


@pytest.mark.parametrize("library", ["optax", "torch"])
def test_names_stay_text_in_the_code(says, here, library):
    run = trained('optimizer.groups={\'a"""+print(1)#\':{match:output,lr:0.5}}').path
    export(says, 0, run, library)
    tree = ast.parse((here / "tuned.py").read_text())
    assert "print" not in {x.id for x in ast.walk(tree) if isinstance(x, ast.Name)}


@pytest.mark.slow
@pytest.mark.parametrize(
    ("line", "library", "message"),
    [
        ("scheduler=plateau", "optax", "as plateau does"),
        ("optimizer=soap", "optax", "the stage soap cannot be exported to optax"),
        ("optimizer.chain=[adam,momentum,lr]", "torch", "has the stages [adam,momentum,lr]"),
        ("optimizer.schedules.weight_decay=cosine", "torch", "schedules only the rate"),
        ("optimizer=muon optimizer.chain=[muon,lr,ema]", "optax", "the stage ema cannot"),
        (
            "optimizer=muon optimizer.muon.consistent_rms=0.2 "
            "optimizer.schedules.muon={consistent_rms:cosine}",
            "optax",
            "no schedule for consistent_rms",
        ),
        ("optimizer=sam optimizer.freeze=output", "optax", "with none frozen"),
    ],
)
def test_what_a_library_lacks_is_refused_and_nothing_is_written(says, here, line, library, message):
    assert message in export(says, 2, trained(line).path, library)
    assert not (here / "tuned.py").exists()


@pytest.mark.parametrize("output", ["model.onnx", "optax.py"])
def test_the_file_must_be_a_module_that_can_be_imported(says, here, output):
    assert "such as tuned.py" in export(says, 2, trained().path, output=output)
