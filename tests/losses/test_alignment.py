import itertools
import math
from functools import partial

import numpy as np
import pytest

from toolkit import UserError, losses, value_and_grad

pytestmark = pytest.mark.usefixtures("both_paths")

LN3 = math.log(3)
UNIFORM = np.full((3, 2, 3), -LN3)
# The empty target, (1), and (1, 1), which needs a third frame.
BY_HAND = partial(losses.ctc, targets=np.ones((3, 2), int), input_lengths=[2] * 3)
BY_HAND = partial(BY_HAND, target_lengths=[0, 1, 2])


@pytest.mark.slow
def test_two_uniform_frames_give_the_losses_calculated_by_hand():
    np.testing.assert_allclose(BY_HAND(UNIFORM, reduction="none"), [2 * LN3, LN3, np.inf], 1e-14)
    assert BY_HAND(UNIFORM) == np.inf


def test_with_zero_infinity_an_infeasible_sample_adds_nothing_and_still_counts():
    value, gradient = value_and_grad(BY_HAND)(UNIFORM, zero_infinity=True)
    assert value == pytest.approx(3 * LN3 / 3, rel=1e-14)
    visits = np.array([[[1, 0, 0]] * 2, [[1 / 3, 2 / 3, 0]] * 2, [[0, 0, 0]] * 2])
    np.testing.assert_allclose(gradient, -visits / 3, 1e-14)


def test_the_mean_divides_by_the_length_of_the_target():
    assert losses.ctc(UNIFORM[:1], [[1, 2]], [2], [2]) == pytest.approx(LN3, rel=1e-14)


@pytest.mark.parametrize("blank", [0, 1])
@pytest.mark.parametrize("picks", [(), (0,), (0, 0), (0, 1), (1, 0, 0), (0, 1, 0, 1)])
def test_the_loss_is_that_of_all_paths_that_collapse_to_the_target(blank, picks):
    target = [(1 - blank, 2)[pick] for pick in picks]
    probs = np.random.default_rng(0).dirichlet(np.ones(3), 5)
    total = sum(
        probs[range(5), path].prod()
        for path in itertools.product(range(3), repeat=5)
        if [label for label, _ in itertools.groupby(path) if label != blank] == target
    )
    found = losses.ctc(np.log(probs)[None], [target], [5], [len(target)], blank, reduction="sum")
    assert found == pytest.approx(-math.log(total), rel=1e-13)


def test_frames_and_labels_beyond_the_lengths_are_never_read():
    x = np.concatenate([UNIFORM[:1], np.full((1, 2, 3), np.nan)], axis=1)
    value, gradient = value_and_grad(losses.ctc)(x, [[1, -7]], [2], [1])
    assert value == pytest.approx(LN3, rel=1e-14)
    np.testing.assert_allclose(gradient[0], [[-1 / 3, -2 / 3, 0]] * 2 + [[0, 0, 0]] * 2, 1e-14)


def test_without_frames_only_the_empty_target_is_feasible():
    found = losses.ctc(UNIFORM[:2], [1], [0, 0], [0, 1], reduction="none")
    assert found.tolist() == [0, np.inf]


def test_classes_of_probability_zero_give_no_nan():
    x = np.where(np.eye(3)[[1, 0, 1]], 0, -np.inf)[None]
    value, gradient = value_and_grad(losses.ctc)(x, [[1, 1]], [3], [2], reduction="sum")
    assert value == 0
    np.testing.assert_array_equal(gradient[0], -np.eye(3)[[1, 0, 1]])
    assert losses.ctc(x, [[2]], [3], [1]) == np.inf


def test_an_empty_batch_has_no_loss():
    assert losses.ctc(np.ones((0, 2, 3)), np.ones((0, 1), int), [], []) == 0


@pytest.mark.slow
def test_a_long_float32_sequence_has_an_accurate_gradient():
    rng = np.random.default_rng(0)
    x = np.log(rng.dirichlet(np.ones(20), (1, 400))).astype(np.float32)
    loss = value_and_grad(partial(losses.ctc, reduction="sum"))
    args = rng.integers(1, 20, (1, 40)), [400], [40]
    np.testing.assert_allclose(loss(x, *args)[1], loss(x.astype(float), *args)[1], 5e-5, 5e-5)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"log_probs": UNIFORM[0]}, r"log_probs: expected shape \[N, T, C\], got \(2, 3\)"),
        ({"blank": 3}, "blank: expected a class from 0 to 2, got 3"),
        ({"blank": 0.5}, "blank: expected a class"),
        ({"blank": 1}, "targets: the label 1 is not allowed"),
        ({"targets": np.full((3, 2), 3)}, "targets: the label 3 is not allowed"),
        ({"targets": np.ones((3, 2))}, "targets: expected whole numbers"),
        ({"targets": [1, 1]}, r"targets: .*\(3,\) laid end to end, got int64 with shape \(2,\)"),
        ({"targets": 1}, r"targets: .*shape \(\)"),
        ({"input_lengths": [2, 2, 3]}, "input_lengths: expected lengths from 0 to 2, got 3"),
        ({"input_lengths": [2, 2]}, "input_lengths: expected 3 whole numbers"),
        ({"target_lengths": [0, -1, 2]}, "target_lengths: expected lengths from 0 to 2, got -1"),
    ],
)
def test_bad_input_is_refused_by_name(change, message):
    with pytest.raises(UserError, match=f"^{message}"):
        BY_HAND(**{"log_probs": UNIFORM} | change)
