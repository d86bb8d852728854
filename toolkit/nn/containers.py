"""Layers made of other layers."""

from collections.abc import Callable, Iterator, Sequence
from functools import partial

from toolkit.autodiff import Operand
from toolkit.errors import UserError
from toolkit.nn.convolution import Conv2d
from toolkit.nn.module import Module
from toolkit.nn.stateless import MaxPool2d, ReLU

Layer = Callable[[Operand], Operand]


class Sequential(Module):
    """Applies layers in order. Of a recurrent layer's `(outputs, state)`, it passes on the outputs.

    Args:
        layers: Modules, or functions of one operand.
    """

    static = True

    def __init__(self, *layers: Layer) -> None:
        self.layers = list(layers)

    def __call__(self, x: Operand) -> Operand:
        for layer in _folded(self.layers):
            x = layer(x)
            x = x[0] if isinstance(x, tuple) else x
        return x


class Residual(Sequential):
    """A residual connection: x plus the result of applying the layers to x in order.

    Args:
        layers: Modules, or functions of one operand. Together they must keep the shape of x.
    """

    static = True

    def __call__(self, x: Operand) -> Operand:
        change = super().__call__(x)
        if change.shape != x.shape:
            raise UserError(
                f"a residual's layers must keep the shape {x.shape}, got {change.shape}."
            )
        return x + change


def _folded(layers: Sequence[Layer]) -> Iterator[Layer]:
    """Yield the layers, with each max pooling folded into the convolution before it.

    A ReLU between the two moves after both.
    """
    place = 0
    while place < len(layers):
        layer, after = layers[place], layers[place + 1 : place + 3]
        between = after[:1] if after and type(after[0]) is ReLU else []
        pool = after[len(between)] if len(after) > len(between) else None
        if type(layer) is Conv2d and type(pool) is MaxPool2d and not (pool.stride or pool.padding):
            yield partial(layer, max_pool=pool.kernel_size)
            yield from between
            place += 1 + len(between)
        else:
            yield layer
        place += 1
