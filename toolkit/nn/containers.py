"""Layers made of other layers."""

from collections.abc import Callable

from toolkit.autodiff import Operand
from toolkit.errors import UserError
from toolkit.nn.module import Module


class Sequential(Module):
    """Applies layers in turn. Of a recurrent layer's pair, the outputs go on."""

    def __init__(self, *layers: Callable[[Operand], Operand]) -> None:
        self.layers = list(layers)

    def __call__(self, x: Operand) -> Operand:
        for layer in self.layers:
            x = layer(x)
            x = x[0] if isinstance(x, tuple) else x
        return x


class Residual(Sequential):
    """x plus what the layers make of it."""

    def __call__(self, x: Operand) -> Operand:
        change = super().__call__(x)
        if change.shape != x.shape:
            raise UserError(
                f"a residual's layers must keep the shape {x.shape}, got {change.shape}."
            )
        return x + change
