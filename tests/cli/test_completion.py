import pytest

from toolkit.cli.completion import USUAL_CHOICES
from toolkit.cli.main import main

pytestmark = pytest.mark.slow


@pytest.mark.parametrize(
    ("line", "expected"),
    [
        ("optimizer=adamw", "optimizer=adamw"),
        ("model.hid", "model.hidden="),
        ("data=reverse model.wi", "model.width=\n"),
        ("data=reverse model=mlp model.hi", "model.hidden=\n"),
        ("model._target_=own.Model model.hi", "\n"),
        ("exper", "experiment=\n"),
        ("loss=huber loss.d", "loss.delta="),
        ("comp", "compare"),
        ("compare loss=huber,mse seed=range(3) loss.d", "loss.delta="),
        ("-m optimizer=adamw,sg", "optimizer=adamw,sgd"),
        ("resume outp", "outputs/\n"),
        ("predict outputs/", "outputs/first/\n"),
        ("predict run --tr", "--trust-code\n"),
        ("export run --checkpoint ", "best last\n"),
        ("compare --", "--help --config-dir --trust-code\n"),
        ("--m", "--multirun\n"),
        ("help pre", "predict\n"),
        ("data=table data.dr", "data.drop=\n"),
        ("data=table data.path=hou", "data.path=houses.csv\n"),
        ("predict run ho", "\n"),
        ("hydra.", "hydra.launcher. hydra.run.dir= hydra.sweep.dir= "),
        ("hydra.sw", "hydra.sweep.dir= hydra.sweep.subdir= hydra.sweeper.params.\n"),
        ("hydra/launcher=ba", "hydra/launcher=basic\n"),
        ("experiment=min", "experiment=mine\n"),
    ],
)
def test_tab_completion(write, monkeypatch, capsys, line, expected):
    # Bash would run the command in a name that it is offered.
    odd = ["ho$(date).csv", "experiments/min$(date).yaml"]
    for name in ("outputs/first/run.json", "houses.csv", "experiments/mine.yaml", *odd):
        write(name, "seed: 1")
    monkeypatch.setenv("COMP_LINE", f"toolkit {line}")
    assert main(["-sc", "query=bash"]) == 0
    assert capsys.readouterr().out.startswith(expected)


@pytest.mark.parametrize("name", USUAL_CHOICES)
def test_completion_assumes_the_choices_that_a_run_makes(resolve, write, name):
    path = [f"data.path={write('a.txt', 'to be, or not ' * 99)}"] * (name == "text")
    assert resolve(f"data={name}", *path).config["choices"].items() >= USUAL_CHOICES[name].items()
