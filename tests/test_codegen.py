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
    first, second = summary_of(here / "s")["verdict"]["candidates"]
    flags = "--optimizer", library, "-o", "second.py", "--candidate"
    assert second["name"] in says(0, "export", "s", *flags, second["name"].partition("=")[2])
    assert second["point"]["optimizer.lr"] in (here / "second.py").read_text()
    assert "there is no candidate 'lion'" in says(2, "export", "s", *flags, "lion")
    assert export(says, 0, "s", library).startswith(f"{first['name']} of s/")
    source, point = (here / "tuned.py").read_text(), first["point"]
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


@pytest.mark.parametrize(
    ("result", "library", "message"),
    [
        ("update / optim.global_sum(abs(update))", "optax", "a function of toolkit.optim"),
        ("update * SCALES[0]", "optax", "SCALES is not NumPy, a function or a constant"),
        ("update", "torch", "your own rules go to optax only"),
    ],
)
def test_an_own_rule_that_needs_more_than_numpy_is_refused(says, write, result, library, message):
    head = "import numpy as np\nfrom toolkit import optim\nSCALES = np.ones(2)\n@optim.stage\n"
    write("own.py", f"{head}def rule(update, param, state):\n    return {result}\n")
    run = trained("optimizer.chain=[a,lr] optimizer.custom.a._target_=own.rule").path
    flags = "--optimizer", library, "-o", "tuned.py", "--trust-code"
    assert message in says(2, "export", str(run), *flags)
