"""Optimizers, each a short chain. `learning_rate` and other numbers may be schedules."""

from toolkit.optim.optimizers.adam_family import (
    adabelief,
    adam,
    adamw,
    amsgrad,
    cautious_adamw,
    lamb,
    nadamw,
    radam,
    yogi,
)
from toolkit.optim.optimizers.classic import adadelta, adafactor, adagrad, lars, rmsprop, sgd
from toolkit.optim.optimizers.momentum_based import adan, ademamix, adopt, lion, signum
from toolkit.optim.optimizers.rate_free import polyak_sgd, prodigy, schedule_free_adamw
from toolkit.optim.optimizers.second_order import lbfgs, muon, shampoo, soap

__all__ = [
    "adabelief",
    "adadelta",
    "adafactor",
    "adagrad",
    "adam",
    "adamw",
    "adan",
    "ademamix",
    "adopt",
    "amsgrad",
    "cautious_adamw",
    "lamb",
    "lars",
    "lbfgs",
    "lion",
    "muon",
    "nadamw",
    "polyak_sgd",
    "prodigy",
    "radam",
    "rmsprop",
    "schedule_free_adamw",
    "sgd",
    "shampoo",
    "signum",
    "soap",
    "yogi",
]
