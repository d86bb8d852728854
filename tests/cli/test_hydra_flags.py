import pytest
import yaml

pytestmark = pytest.mark.slow


def test_cfg_shows_every_stage_and_the_loss_that_the_data_chose(command, here):
    config = yaml.safe_load(
        command("data=diabetes", "--cfg", "job", "optimizer.adam.b2=0.5").stdout
    )
    assert config["loss"]["_target_"] == "toolkit.losses.mse"
    assert (config["optimizer"]["adam"]["b2"], config["optimizer"]["momentum"]) == (0.5, 0.9)
    assert "path: ???" in command("data=table", "--cfg", "job").stdout
    assert not any(here.iterdir())


@pytest.mark.parametrize("flag", ["--cfg=all", "--info=config"])
def test_showing_the_config_hides_credentials(command, flag):
    shown = command("tracking.uri=http://ann:hunter2@127.0.0.1:9", flag).stdout
    assert ("http://127.0.0.1:9" in shown, "hunter2" in shown) == (True, False)
