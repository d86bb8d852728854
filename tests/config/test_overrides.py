import pytest
import yaml

from tests.runner.small import FEW
from tests.runner.stopped import run_until
from toolkit.config.compose import Composer
from toolkit.config.overrides import parse, parse_sweep


@pytest.mark.parametrize(
    ("line", "value"),
    [
        ("data.path=données (1).csv", "données (1).csv"),
        ("data.target=Body Mass (g)", "Body Mass (g)"),
        ("data.target='a, b'", "a, b"),
        ("data.target=007", "007"),
        ("data.target=true", "true"),
        ("data.drop=[Size (m, ft), année,'x,y']", ["Size (m, ft)", "année", "x,y"]),
        ("data.drop=id", ["id"]),
        ("data.drop=[]", []),
        ("tracking.uri=http://localhost:1/a?b=c", "http://localhost:1/a?b=c"),
        ("optimizer.lr=1e-3", 0.001),
    ],
)
def test_paths_and_columns_need_no_quotes(line, value):
    assert parse(line).value == value


def test_a_column_name_is_never_an_interpolation(resolve, write):
    write("t.csv", "x,${cost}\n" + "".join(f"{k},{k}.5\n" for k in range(9)))
    assert resolve("data=table", "data.path=t.csv", "data.target=${cost}").data.task.columns == (
        "${cost}",
    )


def test_sweeps_take_hydras_syntax_and_bare_names(here):
    def values(line):
        return [each.value for each in parse_sweep(line, Composer())]

    assert values("seed=range(3)") == [0, 1, 2]
    assert values("model.hidden=[1,2],[3]") == [[1, 2], [3]]
    assert values("optimizer=glob(adam*)") == ["adam", "adamw", "adamw_ema"]
    assert values("data.drop=[a,length [m]],[b]") == [["a", "length [m]"], ["b"]]
    assert values("data.target=Mass (g, dry),année") == ["Mass (g, dry)", "année"]


@pytest.mark.parametrize(
    "text",
    [
        '{">50K": 5}',
        "{'<=50K': 1, rare: 2.5}",
        "{猫: 2, é: 3}",
        '{"a, b: c": [1, 2], "it\'s": {"x=y": "p, q=: r"}}',
        '[{"0": 1}, {"a.b": 2}]',
    ],
)
def test_a_mapping_takes_the_keys_that_yaml_takes(text):
    assert parse(f"loss.weight={text}").value == yaml.safe_load(text)


def test_quoted_keys_can_be_swept_and_reach_the_loss(resolve, write):
    swept = parse_sweep('loss.weight={">50K":5},{">50K":1e-1,other:2}', Composer())
    assert [each.value for each in swept] == [{">50K": 5}, {">50K": 0.1, "other": 2}]
    write("t.csv", "x,y\n" + "".join(f"{k % 9},{('>50K', '<=50K')[k % 2]}\n" for k in range(40)))
    found = resolve("data=table", "data.path=t.csv", "data.target=y", 'loss.weight={">50K":5}')
    assert found.config["loss"]["weight"] == {">50K": 5}


def test_only_a_command_that_takes_the_flag_says_to_add_it(says, train):
    assert "add -m" in says(2, "seed=0,1")
    with pytest.raises(ValueError, match="is several values") as caught:
        train("seed=0,1")
    run_until(5)
    others = [says(2, *words, "seed=0,1") for words in (["resume", "run"], ["lr-find"])]
    assert [text for text in (str(caught.value), *others) if "-m" in text] == []


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("~model.dropout=0.5", "model.dropout is 0.0 and not 0.5"),
        ("~model.hidden=[1]", "and not [1]"),
        ("~model.hidden.0=1", "and not 1"),
        ("~trainer.patience=5", "trainer.patience is 30 and not 5"),
        ("~scheduler=constant", "scheduler is cosine and not constant"),
    ],
)
def test_a_deletion_checks_the_value_that_it_names(refusal, line, message):
    assert message in refusal("trainer.patience=${trainer.epochs}", line)


def test_a_deletion_with_the_right_value_deletes(resolve):
    lines = "trainer.patience=${trainer.epochs}", "~trainer.patience=30", "model.hidden=[4,5]"
    spec = resolve(*lines, "~model.hidden.0=4", "debug=profile", "~debug=profile").spec
    assert (spec.trainer.patience, spec.model["hidden"], spec.trainer.profile) == (None, [5], False)
    resolve("data=reverse", *FEW, "~model=transformer")  # The data has chosen that model.


def test_a_variable_gives_a_number_where_one_is_wanted_and_else_its_text(resolve, monkeypatch):
    typed = {
        "seed": "3",
        "optimizer.lr": "1e-2",
        "optimizer.weight_decay": ".5",
        "optimizer.clip_norm": "2",
        "optimizer.adam.b2": "0.9",
        "data.val_fraction": "0.25",
        "model.dropout": "0.1",
        "model.hidden.0": "7",
        "loss.label_smoothing": "0.1",
        "scheduler.final": "0.2",
        "backend.threads": "1",
        "backend.fused": "false",
        "trainer.steps": "1e2",
        "augment.mixup": "0.2",
        "tracking.name": "007",
    }
    for number, text in enumerate(typed.values()):
        monkeypatch.setenv(f"V{number}", text)
    lines = [f"{key}=${{oc.env:V{number}}}" for number, key in enumerate(typed)]
    lines[-1] = "hydra.job.name=" + lines[-1].partition("=")[2]
    expected = resolve(*(f"{key}={text}" for key, text in typed.items())).config
    assert resolve(*lines).config == expected | {"hydra": {"job": {"name": "007"}}}
