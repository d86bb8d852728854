"""Evidence that is made by hand."""

import numpy as np

from toolkit.data.splits import BLOCKS
from toolkit.sweep.compare.analysis.decision import Decision, Evidence
from toolkit.sweep.compare.analysis.uncertainty import Scores


def scores(values, rows=0.0, seed=0):
    """Runs whose blocks of rows all have the same influences, with the standard error `rows`."""
    values = np.atleast_2d(np.array(values, float))
    influence = np.random.default_rng(seed).normal(size=BLOCKS)
    influence -= influence.mean()
    influence *= rows / np.sqrt(np.square(influence).sum() * BLOCKS / (BLOCKS - 1))
    return Scores(values, np.broadcast_to(influence, (*values.shape, BLOCKS)))


def noisy(mean, spread, seed, **more):
    """Twelve runs with exactly this mean."""
    noise = np.random.default_rng(seed).normal(size=12)
    return scores(mean + spread * (noise - noise.mean()), seed=seed, **more)


def decide(candidates, margin=0.005):
    return Decision(Evidence("test/accuracy", 1, candidates), margin, 0.95)
