"""Repeated confidence bounds (Jennison and Turnbull 1989), which hold at all looks together.

An estimate from n runs has the variance r + v/n, of which r is due to the rows. Its standardised
error is then a Brownian motion in the information, 1/(r + v/n), as in a group sequential trial.
The boundary allows for a look at every possible n, so it does not depend on which were taken.
"""

import functools
import math

import numpy as np
import scipy

from toolkit.backend import Array
from toolkit.config.overrides import MAX_TRIALS
from toolkit.config.schema import StudySettings

# The squared boundary is lowest at the default number of runs, and rises by this much for each
# factor of e by which the information differs.
_RISE = 3.0
# How far a Gaussian random walk overshoots a boundary on average, in steps (Siegmund 1985).
_OVERSHOOT = 0.583
# The first looks are taken one by one, and later ones in groups that grow by this factor.
_SINGLE_LOOKS, _GROUPING = 12, 1.3
# The grid of the recursion: distances from the boundary, which are dense near it.
_PLACES = -8 * np.linspace(1, 0, 50) ** 2.5


def critical_value(alpha: float, runs: int, increment: int, rows: float, rest: float) -> float:
    """The boundary at `runs`, which the standardised error ever crosses with a chance of `alpha`.

    Runs are added `increment` at a time. `rows` and `rest` are the parts of the variance.
    """
    usual = increment * math.ceil(StudySettings.seeds / increment)
    rest *= runs / usual
    share = rest / (rows + rest) if rest else 0.0
    # The share is rounded up to one of 20 values, so that few boundaries must be computed.
    lowest = _lowest(alpha, (math.ceil(20 * math.sqrt(share)) / 20) ** 2, increment, usual)
    return math.sqrt(lowest**2 + _RISE * abs(_log_information(runs / usual, share)))


def _log_information(runs: Array, share: float) -> Array:
    """The log of the information, relative to a reference look, at `runs` times its runs.

    At the reference look, this `share` of the variance is due to the runs.
    """
    return -np.log(1 - share + share / runs)


@functools.cache
def _lowest(alpha: float, share: float, increment: int, usual: int) -> float:
    """The lowest value of the boundary that is crossed with a chance of `alpha`."""
    looks = [1]
    while looks[-1] * increment < MAX_TRIALS:
        looks.append(looks[-1] + 1 if looks[-1] < _SINGLE_LOOKS else round(looks[-1] * _GROUPING))
    times = _log_information(np.array(looks) * increment / usual, share)
    # A look that stands for many has a lower boundary, by the difference in overshoot.
    gaps = np.diff(times)
    shifts = _OVERSHOOT * np.r_[0, np.sqrt(gaps) - np.sqrt(gaps / np.diff(looks))]
    lowest = wanted = -float(scipy.special.ndtri(alpha))
    for _ in range(5 if share else 0):  # A fixed-point iteration, on the normal scale.
        chance = _chance_of_crossing(np.sqrt(lowest**2 + _RISE * np.abs(times)) - shifts, gaps)
        lowest += wanted + float(scipy.special.ndtri(chance))
    return lowest


def _chance_of_crossing(boundary: Array, gaps: Array) -> float:
    """The recursion of Armitage, McPherson and Rowe (1969), from the last look backwards.

    `later` is the chance of a later crossing, from each of some places below the boundary.
    """
    later = np.zeros(len(_PLACES))
    for k in reversed(range(len(boundary))):
        correlation = math.exp(-gaps[k - 1] / 2) if k else 0.0
        means, spread = correlation * (boundary[k - 1] + _PLACES), math.sqrt(1 - correlation**2)
        z = (boundary[k] + _PLACES - means[:, None]) / spread
        # Between two places `later` is linear, so its integral over the normal is exact.
        mass, moment = (
            np.diff(scipy.special.ndtr(z)),
            -np.diff(np.exp(-z * z / 2)) / math.sqrt(math.tau),
        )
        slope = np.diff(later) / np.diff(z)
        within = (later[:-1] - slope * z[:, :-1]) * mass + slope * moment
        later = scipy.special.ndtr(-z[:, -1]) + within.sum(axis=1)
    return float(later[0])
