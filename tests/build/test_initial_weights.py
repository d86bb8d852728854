import shutil

import numpy as np
import pytest

import toolkit
from tests.inference.shops import PLAIN, shop
from toolkit import UserError
from toolkit.cli.main import main


@pytest.mark.slow
def test_fine_tuning_keeps_the_frozen_weights_and_the_preparation(on_shop):
    first = on_shop("kind", "model=mlp")
    fewer = shop(90, 1).query("kind != 'b' and town == 'Roma'")
    tuned = on_shop(
        "kind",
        "model=mlp",
        f"trainer.init_from={first.path}",
        "optimizer.freeze=hidden",
        table=fewer,
    )
    before, after = (toolkit.load(each.path) for each in (first, tuned))
    np.testing.assert_array_equal(after.prepare(shop()), before.prepare(shop()))
    assert after.classes.tolist() == before.classes.tolist()
    same = {
        name: np.array_equal(x, after.module.parameters()[name])
        for name, x in before.module.parameters().items()
    }
    assert same == {name: name.startswith("hidden") for name in same}
    shutil.rmtree(first.path)
    assert main(["replay", str(tuned.path)]) == 0


def test_another_task_gets_a_new_last_layer(on_shop, resolve):
    first = on_shop("kind", "model=mlp")
    shop(kinds="xyz").to_csv("other.csv", index=False)
    lines = [
        "data=table",
        "data.path=other.csv",
        "data.target=kind",
        f"trainer.init_from={first.path}",
    ]
    assert any(
        text.endswith("; new: output.weight, output.bias")
        for _, text in resolve(*lines).build().overview
    )
    with pytest.raises(UserError, match=r"model.hidden was \[128, 128\] and is \[9\]"):
        resolve(*lines, "model.hidden=[9]")
    with pytest.raises(UserError, match="init_from: 'nowhere' is neither"):
        resolve("trainer.init_from=nowhere")


def test_new_characters_leave_the_others_their_embeddings(train, resolve, write):
    write("old.txt", "bcd" * 200), write("new.txt", "abd" * 200)
    small = "data=text model.width=16 model.layers=1 model.heads=1 data.context=8 trainer.steps=2"
    first = train(*small.split(), PLAIN, "data.path=old.txt")
    lines = (*small.split(), PLAIN, "data.path=new.txt")
    fresh, tuned = (
        resolve(*lines, *more).build().learner.model.parameters()["embedding"]
        for more in ([], [f"trainer.init_from={first.path}"])
    )
    b, _, d = toolkit.load(first.path).module.parameters()["embedding"]
    np.testing.assert_array_equal(tuned, [fresh[0], b, d])
