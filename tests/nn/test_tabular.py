from contextlib import nullcontext

import numpy as np
import pytest

from toolkit import UserError, nn, ops, value_and_grad
from toolkit.backend import Backend
from toolkit.nn.tabular import bin_edges
from toolkit.ops.tabular import member_activation, piecewise_linear, to_members

RANDOM = np.random.default_rng(0)
EDGES = np.array([[0.0, 1, 3, 3], [-2, 0, 1, 2], [5, 5, 5, 5]])
X = RANDOM.uniform(-3, 6, (300, 3))
CASES = {
    "embedding": (lambda *own: piecewise_linear(X, EDGES, *own), [(3, 3, 5), (3, 5), (3, 5)]),
    "members": (to_members, [(700, 37), (3 * 37,)]),
    "between": (
        lambda *own: member_activation(*own, 0.3, 2**63 + 5, 11),
        [(700, 3, 37), *[(3 * 37,)] * 3],
    ),
    "last": (lambda *own: member_activation(*own, None, 0.0, 0, 0), [(9, 2, 4), (8,), (8,)]),
}


@pytest.mark.parametrize("fused", [False, True])
def test_a_number_is_interpolated_between_its_edges_and_held_beyond_them(fused):
    rises, slope, bias = (RANDOM.normal(size=shape) for shape in CASES["embedding"][1])
    with Backend(dtype="float64").active() if fused else nullcontext():
        found = piecewise_linear(X, EDGES, rises, slope, bias)
    for column, count in enumerate([3, 4, 1]):
        knots = EDGES[column, :count]
        heights = np.vstack([np.zeros(5), np.cumsum(rises[column, : count - 1], axis=0)])
        heights += bias[column] + knots[:, None] * slope[column]
        expected = np.stack([np.interp(X[:, column], knots, each) for each in heights.T], axis=1)
        np.testing.assert_allclose(found[:, column], expected, atol=1e-12)


@pytest.mark.slow
@pytest.mark.parametrize("name", CASES)
def test_the_kernels_equal_the_plain_ops(name):
    call, shapes = CASES[name]
    inputs = [RANDOM.normal(size=shape) for shape in shapes]
    probe = RANDOM.normal(size=call(*inputs).shape)
    work = value_and_grad(lambda own: ops.sum(call(*own) * probe))
    expected = work(inputs)
    with Backend(dtype="float64", threads=2).active():
        value, gradients = work(inputs)
    assert value == pytest.approx(expected[0], rel=1e-11)
    for ours, plain in zip(gradients, expected[1], strict=True):
        np.testing.assert_allclose(ours, plain, atol=1e-10)


def test_a_column_that_is_mostly_zero_still_gets_bins():
    values = np.r_[np.zeros(1000), np.arange(1.0, 41)]
    assert bin_edges(values, 8).tolist() == [0, 10, 20, 30, 40, 40, 40, 40, 40]
    assert bin_edges(np.array([2.0, 1, 2]), 3).tolist() == [1, 2, 2, 2]


def test_each_level_has_its_own_vector_and_unknown_ones_share_one():
    embedding = nn.ColumnEmbedding(3, 0, [2, 3000], width=1).init()
    embedding.levels.data[:, 0] = np.arange(3004)
    rows = np.array([[7, 0, 0], [8, 1, 2999], [9, -1, -1]], np.float32)
    assert embedding(rows).tolist() == [[7, 1, 4], [8, 2, 3003], [9, 0, 3]]


def test_the_ensemble_trains_its_members_apart_and_predicts_their_mean():
    model = nn.TabM(3, 2, hidden=[4, 5], members=6, dropout=0).init(dtype="float64")
    with nn.training():
        each = model(X)
    assert each.shape == (300, 6, 2)
    assert np.ptp(each, axis=1).min() > 0
    np.testing.assert_allclose(model(X), each.mean(axis=1))


def test_more_numbers_than_features_are_refused():
    with pytest.raises(UserError, match="exceed 3 features"):
        nn.Tabular(3, 1, number_features=3, category_levels=[2])


@pytest.mark.slow
@pytest.mark.parametrize("model", ["tabular", "tabm"])
def test_gradcheck_passes_on_a_table(says, on_shop, model):
    on_shop("kind")
    table = "data=table data.path=shop.csv data.target=kind model.hidden=[4,3] model.embedding=2"
    says(0, "gradcheck", *table.split(), f"model={model}", "model.bins=3")


@pytest.mark.slow
def test_thousands_of_levels_are_learnt(train, here):
    codes, effects = RANDOM.integers(2000, size=24_000), RANDOM.normal(size=2000)
    lines = (f"s{k},{effects[k] + 0.1 * RANDOM.normal():.6f}\n" for k in codes)
    (here / "t.csv").write_text("shop,y\n" + "".join(lines))
    table = "data=table data.path=t.csv data.target=y model=tabular model.hidden=[8]"
    result = train(
        *table.split(), "optimizer.lr=0.03", "trainer.batch_size=256", "trainer.steps=400"
    )
    assert result.metrics["test/r2"] > 0.85
