"""Schedules for the learning rate, or for any other hyperparameter of an optimizer.

A schedule is a function from the index t of an update, from 0, to a value.
"""

from toolkit.schedules.curves import (
    Schedule,
    constant,
    cosine_decay,
    cosine_restarts,
    cyclic,
    exponential_decay,
    inverse_sqrt,
    join,
    multi_step,
    one_cycle,
    per_epoch,
    piecewise_constant,
    polynomial_decay,
    step_decay,
    warmup_cosine,
    warmup_half_cosine,
    warmup_linear,
    warmup_stable_decay,
)
from toolkit.schedules.feedback import plateau

__all__ = [
    "Schedule",
    "constant",
    "cosine_decay",
    "cosine_restarts",
    "cyclic",
    "exponential_decay",
    "inverse_sqrt",
    "join",
    "multi_step",
    "one_cycle",
    "per_epoch",
    "piecewise_constant",
    "plateau",
    "polynomial_decay",
    "step_decay",
    "warmup_cosine",
    "warmup_half_cosine",
    "warmup_linear",
    "warmup_stable_decay",
]
