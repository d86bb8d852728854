"""Layers and models, with the names and arguments of PyTorch. Channels are the last axis.

In shapes, N is the batch size, C the number of channels, and T the length of a sequence.
"""

from toolkit.nn import init
from toolkit.nn.containers import Residual, Sequential
from toolkit.nn.convolution import CNN, Conv1d, Conv2d, ResidualBlock, ResNet
from toolkit.nn.dense import MLP, Dropout, Linear, LinearModel
from toolkit.nn.generation import generate
from toolkit.nn.mode import noise, training
from toolkit.nn.module import Module, Parameter
from toolkit.nn.norms import BatchNorm, GroupNorm, LayerNorm, RMSNorm
from toolkit.nn.recurrent import GRU, LSTM
from toolkit.nn.stateless import (
    GELU,
    AvgPool1d,
    AvgPool2d,
    Flatten,
    GatedGELU,
    GlobalAvgPool,
    GlobalMaxPool,
    LastStep,
    LeakyReLU,
    LogSoftmax,
    MaxPool1d,
    MaxPool2d,
    ReLU,
    Reshape,
    Sigmoid,
    SiLU,
    SoftCap,
    Softmax,
    Tanh,
)
from toolkit.nn.tabular import ColumnEmbedding, TabM, Tabular
from toolkit.nn.transformer import Embedding, SelfAttention, Transformer, TransformerBlock

__all__ = [
    "CNN",
    "GELU",
    "GRU",
    "LSTM",
    "MLP",
    "AvgPool1d",
    "AvgPool2d",
    "BatchNorm",
    "ColumnEmbedding",
    "Conv1d",
    "Conv2d",
    "Dropout",
    "Embedding",
    "Flatten",
    "GatedGELU",
    "GlobalAvgPool",
    "GlobalMaxPool",
    "GroupNorm",
    "LastStep",
    "LayerNorm",
    "LeakyReLU",
    "Linear",
    "LinearModel",
    "LogSoftmax",
    "MaxPool1d",
    "MaxPool2d",
    "Module",
    "Parameter",
    "RMSNorm",
    "ReLU",
    "ResNet",
    "Reshape",
    "Residual",
    "ResidualBlock",
    "SelfAttention",
    "Sequential",
    "SiLU",
    "Sigmoid",
    "SoftCap",
    "Softmax",
    "TabM",
    "Tabular",
    "Tanh",
    "Transformer",
    "TransformerBlock",
    "generate",
    "init",
    "noise",
    "training",
]
