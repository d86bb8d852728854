"""`model=sequential`: a list of layers, each sized by passing an example through those before."""

import inspect
from collections.abc import Callable
from typing import Any

from toolkit import nn
from toolkit.backend import Array
from toolkit.config.components import Component, check_settings
from toolkit.errors import UserError, suggest, under
from toolkit.nn.module import with_placeholders
from toolkit.settings import Config, conform

LAYERS: dict[str, Callable[..., nn.Module]] = {
    "linear": nn.Linear,
    "conv1d": nn.Conv1d,
    "conv2d": nn.Conv2d,
    "max_pool1d": nn.MaxPool1d,
    "max_pool2d": nn.MaxPool2d,
    "avg_pool1d": nn.AvgPool1d,
    "avg_pool2d": nn.AvgPool2d,
    "global_avg_pool": nn.GlobalAvgPool,
    "global_max_pool": nn.GlobalMaxPool,
    "relu": nn.ReLU,
    "leaky_relu": nn.LeakyReLU,
    "gelu": nn.GELU,
    "silu": nn.SiLU,
    "tanh": nn.Tanh,
    "sigmoid": nn.Sigmoid,
    "gated_gelu": nn.GatedGELU,
    "softmax": nn.Softmax,
    "log_softmax": nn.LogSoftmax,
    "soft_cap": nn.SoftCap,
    "dropout": nn.Dropout,
    "rms_norm": nn.RMSNorm,
    "layer_norm": nn.LayerNorm,
    "batch_norm": nn.BatchNorm,
    "group_norm": nn.GroupNorm,
    "embedding": nn.Embedding,
    "attention": nn.SelfAttention,
    "transformer_block": nn.TransformerBlock,
    "gru": nn.GRU,
    "lstm": nn.LSTM,
    "residual": nn.Residual,
    "residual_block": nn.ResidualBlock,
    "flatten": nn.Flatten,
    "reshape": nn.Reshape,
    "last_step": nn.LastStep,
}
# The names under which layers take the size of their input's last axis.
_WIDTHS = (
    "in_features",
    "in_channels",
    "input_size",
    "num_features",
    "num_channels",
    "normalized_shape",
    "width",
)
_SUPPLIED = (*_WIDTHS, "input_shape", "num_embeddings", "initializer")


def build_layers(specs: Any, x: Array, outputs: int, tokens: int | None = None) -> list[nn.Module]:
    """The layers for a list of specs, sized for the example input `x`.

    A spec is `name`, `{name: first setting}`, `{name: {settings}}` or `{_target_: ...}`.
    `out_features` and `out_channels` default to the number of outputs that the task needs, and so
    does the number of `tokens` that an embedding has.
    """
    layers = []
    for place, spec in enumerate(conform(specs, list[Any], "")):
        with under(str(place)):
            layers.append(layer := _build(spec, x, outputs, tokens or outputs))
            try:
                x = with_placeholders(nn.Sequential(layer), "float32")(x)
            except UserError:
                raise
            except ValueError as error:
                raise UserError(f"cannot take input of shape {x.shape}: {error}.") from error
    return layers


def _build(spec: Any, x: Array, outputs: int, tokens: int) -> nn.Module:
    if isinstance(spec, dict) and "_target_" in spec:
        component = Component.read(spec, [*_WIDTHS[:2], "input_shape"])
        layer = component(**dict.fromkeys(_WIDTHS[:2], x.shape[-1]), input_shape=x.shape[1:])
        if not isinstance(layer, nn.Module):
            raise UserError(
                f"must give a toolkit.nn.Module, got {type(layer).__name__}.", "_target_"
            )
        return layer
    spec = {spec: None} if isinstance(spec, str) else spec
    if not isinstance(spec, dict) or len(spec) != 1:
        raise UserError(f"expected one layer, such as relu or {{linear: 64}}, got {spec!r}.")
    [(name, given)] = spec.items()
    if name not in LAYERS:
        raise UserError(f"there is no layer '{name}'. {suggest(name, LAYERS)}")
    with under(name):
        if name == "residual":
            return nn.Residual(*build_layers(given, x, x.shape[-1]))
        if (name == "embedding") != (x.dtype.kind in "iu"):
            raise UserError("tokens must go through an embedding first, and nothing else may.")
        settings = check_settings(LAYERS[name], _settings(LAYERS[name], given, outputs), _SUPPLIED)
        sizes = dict.fromkeys(_WIDTHS, x.shape[-1]) | {"num_embeddings": tokens}
        module: nn.Module = Component(name, LAYERS[name], settings)(**sizes)
        return module


def _settings(layer: Callable[..., nn.Module], given: Any, outputs: int) -> Config:
    names = [name for name in inspect.signature(layer).parameters if name not in _SUPPLIED]
    if given is not None and not isinstance(given, dict):
        if not names:
            raise UserError(f"takes no settings, got {given!r}.")
        given = {names[0]: given}
    return {x: outputs for x in names if x in ("out_features", "out_channels")} | (given or {})
