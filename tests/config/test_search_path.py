import pytest
import yaml


def test_a_file_that_is_edited_between_two_runs_is_read_again(resolve, write):
    for seed in (1, 2):
        write("experiments/mine.yaml", f"seed: {seed}")
        assert resolve("experiment=mine").config["seed"] == seed


def test_a_users_preset_needs_only_what_differs_and_their_config_yaml_is_left_alone(resolve, write):
    write("conf/config.yaml", "something: else")
    write("conf/optimizer/mine.yaml", "\ufeffchain: [adam, lr]\r\nadam: {b2: 9e-1}")
    assert resolve("optimizer=mine").config["optimizer"]["adam"] == {
        "b1": 0.9,
        "b2": 0.9,
        "eps": 1e-8,
        "eps_root": 0,
        "nesterov": False,
    }


@pytest.mark.slow
@pytest.mark.parametrize("place", ["experiments", "experiment", "conf/experiment"])
def test_a_config_dir_follows_the_rules_of_the_working_directory(says, write, place):
    write("experiments/mine.yaml", "seed: 1")
    write(f"more/{place}/mine.yml", "\ufeffdefaults: [override /model: a]\r\nseed: 7")
    write("more/conf/model/a.yaml", "defaults: [b]\ndropout: 0.25")
    write("more/model/b.yaml", "_target_: toolkit.nn.MLP\nhidden: [3]")
    config = yaml.safe_load(says(0, "--config-dir", "more", "experiment=mine", "--cfg", "job"))
    assert (config["seed"], config["model"]["hidden"], config["model"]["dropout"]) == (7, [3], 0.25)
    assert "Did you mean 'mine'?" in says(2, "--config-dir", "more", "experiment=mien")
