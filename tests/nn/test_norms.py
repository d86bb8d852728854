import numpy as np

from toolkit import nn
from toolkit.nn.mode import TrainingPass, update_statistics

X = np.array([[1.0], [3.0], [5.0], [11.0]])


def test_batch_norm_trains_on_the_batch_and_evaluates_on_running_statistics():
    norm = nn.BatchNorm(1, eps=1e-30).init(dtype="float64")
    with nn.training():
        np.testing.assert_allclose(norm(X), (X - 5) / np.sqrt(14))
    # A tenth of the way from 0 and 1 to the mean and the unbiased variance.
    mean, variance = 0.5, 0.9 + 0.1 * 56 / 3
    for _ in range(2):
        np.testing.assert_allclose(norm(X), (X - mean) / np.sqrt(variance))


def test_the_parts_of_a_batch_move_the_statistics_once_by_their_average():
    norm, parts = nn.BatchNorm(1).init(dtype="float64"), []
    for rows in (X[:2], X[2:]):
        with TrainingPass(0, 0) as part:
            norm(rows)
        parts.append((len(rows), part.observed))
    update_statistics(parts)
    np.testing.assert_allclose(
        [norm.running_mean.data, norm.running_var.data], [[0.5], [0.9 + 0.1 * (2 + 18) / 2]]
    )


def test_a_lone_example_trains_on_the_running_statistics():
    norm = nn.BatchNorm(1, eps=1e-30).init(dtype="float64")
    with nn.training():
        assert norm(X[1:2]).item() == 3
    assert norm.running_var.data == 1


def test_a_part_of_one_example_does_not_pull_the_statistics_toward_0():
    norm = nn.BatchNorm(1, momentum=1).init(dtype="float64")
    with TrainingPass(0, 0) as pair:
        norm(np.array([[3.0], [5.0]]))
    with TrainingPass(0, 0) as lone:
        norm(np.array([[9.0]]))
    update_statistics([(2, pair.observed), (1, lone.observed)])
    assert (norm.running_mean.data, norm.running_var.data) == (4, 2)


def test_a_residual_net_calls_the_layers_that_a_user_has_put_in():
    class Zeroing(nn.BatchNorm):
        def __call__(self, x):
            return 0 * x

    model = nn.ResNet((4, 4, 1), 2, channels=[2])
    model.stem, model.blocks[0].second.norm = nn.Conv2d(1, 2, padding="same"), Zeroing(2)
    x = np.random.default_rng(0).standard_normal((3, 4, 4, 1), "f")
    found = model.init()(x)
    np.testing.assert_allclose(found, model.output(model.stem(x).clip(0).mean((1, 2))), 1e-6)
