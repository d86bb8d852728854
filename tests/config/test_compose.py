import pytest

from toolkit import UserError
from toolkit.config.compose import Composer
from toolkit.config.overrides import parse

EXPERIMENT = """\
# @package _global_
defaults:
  - override /optimizer: sgd
  - override /loss: huber
optimizer: {lr: 0.5, momentum: 0.7}
loss: {delta: 0.3}
model: {hidden: [7]}
trainer: {steps: 9}
"""


def test_another_option_discards_the_experiments_settings_for_that_group_alone(resolve, write):
    write("experiments/mine.yaml", EXPERIMENT)
    config = resolve("experiment=mine", "optimizer=adam", "model=linear").config
    assert (config["optimizer"]["lr"], config["loss"]["delta"]) == (3e-3, 0.3)
    assert "hidden" not in config["model"]
    same = resolve("+experiment=mine", "optimizer=sgd", "model=mlp", "loss=mse").config
    assert (same["optimizer"]["lr"], same["model"]["hidden"]) == (0.5, [7])
    assert "delta" not in same["loss"]


def test_an_experiment_that_extends_another_does_not_inherit_for_a_replaced_option(resolve, write):
    write("experiments/base.yaml", EXPERIMENT)
    write("experiments/child.yaml", "defaults: [base, override /optimizer: adam, _self_]\nseed: 4")
    config = resolve("experiment=child").config
    assert (config["optimizer"]["lr"], config["loss"]["delta"], config["seed"]) == (3e-3, 0.3, 4)


def test_interpolations_see_overrides(resolve):
    assert resolve("data.split_seed=${seed}", "seed=5").config["data"]["split_seed"] == 5


def test_a_users_option_extends_another_without_a_warning(resolve, write, recwarn):
    write("conf/model/small.yaml", "defaults: [mlp]\nhidden: [9]")
    assert resolve("model=conf/model/small.yaml").config["model"]["hidden"] == [9]
    assert not recwarn


def test_a_file_of_ones_own_given_as_an_option_is_pointed_to_target(write, refusal):
    write("mixer.py", "")
    assert "write model._target_=mixer.NAME" in refusal("model=mixer.Mixer")


@pytest.mark.slow
def test_the_length_on_the_command_line_wins(resolve, write):
    write("experiments/mine.yaml", EXPERIMENT)
    assert resolve("experiment=mine").build().intervals.steps == 9
    assert resolve("experiment=mine", "trainer.epochs=2").build().intervals.steps == 40
    assert resolve("trainer.steps=1e2").config["trainer"]["steps"] == 100


def composed(composer, line, defaults=None):
    draft = composer.draft([*map(parse, line.split())], defaults)
    return draft.resolved(), draft.choices, draft.folder("hydra.run.dir").partition("/")[0]


@pytest.mark.slow
def test_a_composition_is_the_same_whatever_was_composed_before(write):
    write("experiments/mine.yaml", EXPERIMENT)
    requests = [
        ("", None),
        ("optimizer.adam.b2=0.5 model.hidden=[3] hydra.run.dir=elsewhere", None),
        ("experiment=mine optimizer=adam data.split_seed=${seed} seed=5", None),
        ("experiment=mine", None),
        ("experiment=mine", {"model": "linear"}),
        ("loss=ctc", None),
        ("", {"loss": "mse", "scheduler": "constant"}),
    ]
    fresh = [composed(Composer(), *each) for each in requests]
    assert len(set(map(repr, fresh))) == len(requests)
    shared = Composer()
    assert [composed(shared, *each) for each in requests] == fresh
    with pytest.raises(UserError):
        composed(shared, "experiment=mine optimizer=nothing")
    assert [composed(shared, *each) for each in reversed(requests)] == fresh[::-1]


def test_editing_a_draft_does_not_reach_the_next_one(here):
    composer = Composer()
    config = composer.draft([]).config
    config["model"]["hidden"].append(3)
    config["optimizer"]["adam"]["b2"] = 0.5
    assert composer.draft([]).config == Composer().draft([]).config


def test_a_second_composer_sees_its_own_folder_and_files(here, write, monkeypatch):
    def composed():
        lines = "optimizer=sgd", "tracking.name=${hydra:runtime.cwd}"
        return Composer().draft([parse(line) for line in lines]).value_of

    assert composed()("tracking.name") == str(here)
    (here / "other").mkdir()
    monkeypatch.chdir("other")
    assert composed()("tracking.name") == str(here / "other")
    assert composed()("optimizer.lr") != 0.123
    write("other/conf/optimizer/sgd.yaml", "chain: [lr]\nlr: 0.123\n")
    assert composed()("optimizer.lr") == 0.123
