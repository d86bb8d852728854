import pytest

from tests.inference.shops import shop
from toolkit import UserError
from toolkit.config.by_size import sized

TABLE = "data.path=t.csv", "data.target=price"


@pytest.mark.parametrize(("rows", "expected"), [(1, 10), (100, 10), (1000, 20), (10**6, 30)])
def test_a_value_is_interpolated_in_the_logarithm_and_held_at_the_ends(rows, expected):
    config = {"a": [{"by_rows": {10_000: 30, 100: 10}}], "b": {"by_rows": {1: 1.0}}}
    found = sized(config, {"by_rows": rows})
    assert repr(found) == repr({"a": [expected], "b": 1.0})


def test_tables_nest_and_a_wrong_one_is_named():
    nested = {"by_inputs": {1: {"by_rows": {1: 0.0, 100: 1.0}}, 100: 1.5}}
    assert sized(nested, {"by_rows": 10, "by_inputs": 10}) == 1
    with pytest.raises(UserError, match=r"a.by_rows: expected numbers by size"):
        sized({"a": {"by_rows": {"many": 1}}}, {"by_rows": 1})


@pytest.mark.slow
def test_the_recipe_follows_the_tables_size_and_yields_to_overrides(resolve):
    specs = []
    for rows in (200, 8000):
        shop(rows).to_csv("t.csv", index=False)
        specs.append(resolve("experiment=tabular", *TABLE).spec)
    small, large = specs
    assert small.trainer.batch_size < large.trainer.batch_size
    assert small.trainer.steps < large.trainer.steps
    assert small.optimizer["weight_decay"] > large.optimizer["weight_decay"]
    given = resolve("experiment=tabular", *TABLE, "trainer.epochs=3", "trainer.batch_size=7").spec
    assert (given.trainer.epochs, given.trainer.steps, given.trainer.batch_size) == (3, None, 7)


@pytest.mark.slow
def test_only_a_run_on_a_table_that_chose_no_model_mentions_the_recipe(resolve):
    shop().to_csv("t.csv", index=False)
    assert "experiment=tabular" in str(resolve("data=table", *TABLE).build().overview)
    for lines in (["data=table", "model=mlp", *TABLE], ["experiment=tabular", *TABLE], []):
        assert not resolve(*lines).spec.hint


@pytest.mark.slow
@pytest.mark.parametrize(
    ("line", "monitor"),
    [
        ("data.target=price", "val/rmse"),
        ("data.target=price loss=quantile", "val/pinball"),
        ("data.target=kind trainer.micro_batches=2", "val/log_loss"),
        ("data.target=kind trainer.costs={b:2}", "val/cost"),
        ("data.target=kind data.val_fraction=0", "train/loss"),
    ],
)
def test_the_recipe_goes_by_the_metric_that_suits_the_run(resolve, line, monitor):
    shop().to_csv("t.csv", index=False)
    spec = resolve("experiment=tabular", "data.path=t.csv", *line.split()).spec
    assert (spec.trainer.monitor, spec.warnings) == (monitor, ())


@pytest.mark.slow
def test_a_run_of_the_recipe_can_be_fine_tuned_on_more_rows_or_given_another_model(train, resolve):
    shop().to_csv("t.csv", index=False)
    path = train("experiment=tabular", *TABLE, "trainer.steps=1", "backend.fused=false").path
    assert resolve(f"experiment={path}", "model=mlp").data.train.inputs.shape[1] == 6
    shop(3000).to_csv("t.csv", index=False)
    spec = resolve("experiment=tabular", *TABLE, f"trainer.init_from={path}").spec
    assert spec.model["hidden"] == [128, 128]
