import numpy as np
import pytest
from scipy import ndimage, optimize, stats

from toolkit import data
from toolkit.backend import random
from toolkit.data.augmentation import Augmentation, Augmenter

RAW = np.random.default_rng(0).uniform(0.3, 0.6, (200, 12, 12, 2))
RAW[0, 0, 0] = 0, 1
LABELS = np.arange(200) % 5
DATA = data.from_arrays(RAW, LABELS, val_fraction=0, test_fraction=0)


def augmented(step=0, **settings):
    """In the raw units, without the image that sets black and white."""
    batch = DATA.train[1:]
    inputs, targets = Augmenter(Augmentation(**settings), DATA, 0)(
        batch.inputs, batch.targets, step
    )
    return inputs * DATA.preparation.scale + DATA.preparation.mean, targets


def which(found, candidates):
    """For each image, the one of its candidates that it equals."""
    errors = np.array([abs(found - each).max(axis=(1, 2, 3)) for each in candidates])
    assert errors.min(axis=0).max() < 1e-12
    return errors.argmin(axis=0)


def test_flips_happen_at_their_rates():
    x = RAW[1:]
    chosen = which(
        augmented(flip=0.5, flip_vertical=0.2)[0], [x, x[:, :, ::-1], x[:, ::-1], x[:, ::-1, ::-1]]
    )
    assert stats.chisquare(np.bincount(chosen), 199 * np.array([0.4, 0.4, 0.1, 0.1])).pvalue > 0.01


def test_quarter_turns_are_the_four_rotations():
    chosen = which(
        augmented(quarter_turns=True)[0], [np.rot90(RAW[1:], k, (1, 2)) for k in range(4)]
    )
    assert stats.chisquare(np.bincount(chosen, minlength=4)).pvalue > 0.01


def test_crops_are_every_window_of_the_image_padded_with_black():
    padded = np.pad(RAW[1:], [(0, 0), (1, 1), (1, 1), (0, 0)])
    windows = [padded[:, y : y + 12, x : x + 12] for y in range(3) for x in range(3)]
    assert set(which(augmented(crop=1)[0], windows)) == set(range(9))


@pytest.mark.parametrize(
    ("name", "factor"),
    [
        ("brightness", lambda new, old: new / old - 1),
        (
            "contrast",
            lambda new, old: (new - old) / (old - old.mean(axis=(1, 2, 3), keepdims=True)),
        ),
        ("gamma", lambda new, old: np.log(np.log(new) / np.log(old))),
    ],
)
def test_light_changes_by_one_uniform_draw_for_each_image(name, factor):
    factors = factor(augmented(**{name: 0.4})[0], RAW[1:]).reshape(199, -1)
    assert np.ptp(factors, axis=1).max() < 1e-7
    assert stats.kstest(factors[:, 0], "uniform", (-0.4, 0.8)).pvalue > 0.01


def test_light_stays_between_black_and_white():
    found = augmented(brightness=1.0, noise=0.5)[0]
    np.testing.assert_allclose([found.min(), found.max()], [0, 1], atol=1e-12)


def test_noise_is_normal():
    noise = (augmented(noise=0.02)[0] - RAW[1:]).ravel()
    assert stats.kstest(noise, stats.norm(0, 0.02).cdf).pvalue > 0.01


def test_blur_is_the_gaussian_filter_of_scipy():
    def blurred(image, sigma):
        options = {"sigma": sigma, "mode": "constant", "axes": (0, 1), "radius": 12}
        return ndimage.gaussian_filter(image, **options) / ndimage.gaussian_filter(
            image * 0 + 1, **options
        )

    sigmas = []
    for found, image in zip(augmented(blur=2.0)[0][:6], RAW[1:], strict=False):
        fit = optimize.least_squares(
            lambda s, a=found, b=image: (blurred(b, s[0]) - a).ravel(),
            [1],
            bounds=(0.01, 2),
            gtol=1e-15,
        )
        assert abs(fit.fun).max() < 1e-5
        sigmas += list(fit.x)
    assert np.ptp(sigmas) > 0.5


def test_cutout_sets_one_square_to_the_mean():
    found = augmented(cutout=4)[0]
    hidden = abs(found - RAW[1:]).max(axis=3) > 1e-9
    np.testing.assert_allclose(found[hidden] - RAW.mean(axis=(0, 1, 2)), 0, atol=1e-12)
    heights, widths = hidden.any(axis=2).sum(axis=1), hidden.any(axis=1).sum(axis=1)
    assert hidden.sum(axis=(1, 2)).tolist() == (heights * widths).tolist()
    assert set(heights) == set(widths) == {2, 3, 4}


@pytest.mark.parametrize("name", ["mixup", "cutmix"])
def test_one_hot_targets_are_mixed_as_the_images_are(name):
    """Each image is its own one-hot target in every pixel, so its mean must be its target."""
    targets = np.eye(5)[LABELS]
    images = np.broadcast_to(targets[:, None, None], (200, 12, 12, 5))
    source = data.from_arrays(images, LABELS, val_fraction=0, test_fraction=0, scale_inputs=False)
    mixed, shares = Augmenter(Augmentation(**{name: 1.0}), source, 0)(images, LABELS, 3)
    np.testing.assert_allclose(mixed.mean(axis=(1, 2)), shares, atol=1e-14)
    assert (shares.max(axis=1) < 1).mean() > 0.7
    assert (len(np.unique(mixed)) == 2) == (name == "cutmix")


@pytest.mark.parametrize("alpha", [0.2, 1.0, 8.0])
def test_the_share_follows_the_beta_distribution(alpha):
    draws = [random.symmetric_beta(random.key(0, "t", k), alpha) for k in range(2000)]
    assert stats.kstest(draws, "beta", (alpha, alpha)).pvalue > 0.01


def test_augmentation_is_a_function_of_the_step():
    first, again, other = (augmented(step, crop=2, noise=0.1, mixup=1.0)[0] for step in (4, 4, 5))
    np.testing.assert_array_equal(first, again)
    assert not np.allclose(first, other)


def test_nll_and_cross_entropy_agree_on_mixed_targets(train):
    lines = ["augment.mixup=1", "trainer.steps=5", "backend.dtype=float64", "backend.fused=false"]
    first, second = (train(*lines, f"loss={name}").metrics for name in ("nll", "cross_entropy"))
    assert first == pytest.approx(second, rel=1e-10)
    assert first["train/loss"] != train(*lines[1:]).metrics["train/loss"]


@pytest.mark.slow
@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("data=diabetes augment.flip=0.5", "augment.flip: needs images"),
        ("data=reverse data.examples=9 augment.mixup=1", "this task is sequence"),
        ("loss=hinge augment.cutmix=1", "hinge needs ±1"),
        ("augment.crop=8", "fewer pixels than the images' side, 8"),
        ("augment.flop=1", "Did you mean 'flip'"),
        ("data=diabetes trainer.sampling=balanced", "use data.sample_weight"),
        ("trainer.drop_last=true trainer.batch_size=2000", "do not fill one batch"),
    ],
)
def test_what_does_not_suit_the_data_is_refused(refusal, line, message):
    assert message in refusal(*line.split())
