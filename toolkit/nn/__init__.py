"""Layers and models, with the names and arguments of PyTorch. Channels are the last axis."""

from toolkit.nn import init
from toolkit.nn.dense import MLP, Dropout, Linear, LinearModel
from toolkit.nn.mode import training
from toolkit.nn.module import Module, Parameter

__all__ = ["MLP", "Dropout", "Linear", "LinearModel", "Module", "Parameter", "init", "training"]
