import numpy as np
import pytest

from toolkit import UserError, nn
from toolkit.nn.mode import TrainingPass
from toolkit.nn.module import Weights


def test_parameters_are_named_views_of_one_buffer():
    model = nn.MLP(3, 2, [4])
    weights = Weights(model, 0, "float32")
    assert list(model.parameters()) == [
        "hidden.0.weight",
        "hidden.0.bias",
        "output.weight",
        "output.bias",
    ]
    weights.params.flat[:] = np.arange(26)
    assert model.output.bias.data.tolist() == [24, 25]


def test_a_shared_parameter_is_stored_once():
    class Tied(nn.Module):
        def __init__(self):
            self.first = nn.Linear(2, 2, bias=False)
            self.others = {"second": self.first, "weight": self.first.weight}

    assert list(Tied().init().parameters()) == ["first.weight"]


def test_first_weights_follow_from_the_seed_and_the_name():
    def first(seed, hidden):
        return nn.MLP(4, 2, hidden).init(seed).parameters()

    np.testing.assert_array_equal(
        first(0, [4])["hidden.0.weight"], first(0, [4, 4])["hidden.0.weight"]
    )
    assert (first(0, [4])["hidden.0.weight"] != first(1, [4])["hidden.0.weight"]).all()
    assert (first(0, [4, 4])["hidden.0.weight"] != first(0, [4, 4])["hidden.1.weight"]).all()


def test_mlp_is_its_formula():
    model, x = nn.MLP(4, 2, [3], "tanh").init(dtype="float64"), np.arange(8.0).reshape(2, 2, 2)
    w1, b1, w2, b2 = model.parameters().values()
    np.testing.assert_allclose(
        model(x), np.tanh(x.reshape(2, 4) @ w1.T + b1) @ w2.T + b2, rtol=1e-14
    )


def test_a_model_that_was_not_initialised_says_so():
    with pytest.raises(UserError, match=r"model.init\(seed=0\)"):
        nn.Linear(2, 2)(np.ones((1, 2)))


def test_dropout_acts_in_training_alone_and_anew_at_each_step_and_call():
    layer, x = nn.Dropout(0.25), np.ones((200, 100))
    assert layer(x) is x
    with nn.training(seed=0, step=0):
        first, second = layer(x), layer(x)
    with nn.training(seed=0, step=1):
        later = layer(x)
    assert set(np.unique(first)) == {0, 1 / 0.75}
    assert np.mean(first == 0) == pytest.approx(0.25, abs=0.01)
    for other in (second, later):
        assert np.mean((first == 0) & (other == 0)) == pytest.approx(0.25**2, abs=0.01)


def test_dropout_masks_do_not_depend_on_how_a_batch_is_cut():
    layer, x = nn.Dropout(), np.ones((6, 5))
    with TrainingPass(3, 4):
        whole = layer(x)
    with TrainingPass(3, 4, first_example=4):
        np.testing.assert_array_equal(layer(x[4:]), whole[4:])


@pytest.mark.parametrize(
    ("initializer", "std"),
    [
        (nn.init.normal(std=0.5), 0.5),
        (nn.init.uniform(bound=3.0), 3**0.5),
        (nn.init.truncated_normal(), 0.8796),
        (nn.init.kaiming_normal(), (2 / 300) ** 0.5),
        (nn.init.kaiming_uniform(), (2 / 300) ** 0.5),
        (nn.init.lecun_normal(), (1 / 300) ** 0.5),
        (nn.init.xavier_normal(), (2 / (300 + 600)) ** 0.5),
        (nn.init.xavier_uniform(2.0), 2 * (2 / (300 + 600)) ** 0.5),
    ],
)
def test_initialisers_have_their_spread(initializer, std):
    assert initializer(0, (200, 3, 100)).std() == pytest.approx(std, rel=0.01)


@pytest.mark.parametrize("shape", [(3, 5), (5, 3)])
def test_orthogonal_has_all_singular_values_at_the_gain(shape):
    np.testing.assert_allclose(np.linalg.svd(nn.init.orthogonal(2)(0, shape))[1], [2, 2, 2])


@pytest.mark.parametrize("between", [[], [nn.ReLU()], [nn.GELU()]])
@pytest.mark.parametrize("pool", [nn.MaxPool2d(2), nn.MaxPool2d(3, 2, 1)])
def test_a_sequence_gives_what_its_layers_give_in_turn_though_it_folds_them(between, pool):
    model = nn.Sequential(nn.Conv2d(2, 3), *between, pool).init()
    expected = x = np.random.default_rng(0).standard_normal((2, 9, 8, 2), np.float32)
    for layer in model.layers:
        expected = layer(expected)
    np.testing.assert_array_equal(model(x), expected)
