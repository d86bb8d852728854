"""Convolutional layers and models."""

from collections.abc import Sequence
from itertools import pairwise
from typing import ClassVar

from toolkit import ops
from toolkit.autodiff import Operand
from toolkit.errors import UserError
from toolkit.nn import init
from toolkit.nn.dense import Dropout, Linear, weight_and_bias
from toolkit.nn.module import Module, require_room_for_copies
from toolkit.nn.norms import BatchNorm
from toolkit.ops.activations import ACTIVATIONS, ActivationName, activate
from toolkit.ops.windows import Padding, Size, per_axis
from toolkit.settings import Count, Fraction, checked


class _Conv(Module):
    """The parameters and settings of a convolution over `rank` spatial axes."""

    rank: ClassVar[int]

    @checked
    def __init__(
        self,
        in_channels: Count,
        out_channels: Count,
        kernel_size: Size = 3,
        stride: Size = 1,
        padding: Padding = 0,
        dilation: Size = 1,
        groups: Count = 1,
        bias: bool = True,
        *,
        activation: ActivationName = "identity",
        initializer: init.Initializer | None = None,
    ) -> None:
        if in_channels % groups or out_channels % groups:
            raise UserError(
                f"must divide both {in_channels} and {out_channels} channels, got {groups}.",
                "groups",
            )
        shape = (
            out_channels,
            *per_axis(kernel_size, self.rank, "kernel_size"),
            in_channels // groups,
        )
        self.weight, self.bias = weight_and_bias(shape, bias, initializer)
        self.settings = stride, padding, dilation, groups, activation


class Conv1d(_Conv):
    """A convolution from [N, length, in] to [N, new length, out].

    The weight is [out, kernel, in/groups].

    Args:
        in_channels: The number of input channels.
        out_channels: The number of output channels.
        kernel_size: The size of a filter: one integer, or one for each spatial axis.
        stride: The step between windows, in the same form.
        padding: The zero padding on each side, in the same form, or "same" or "valid".
        dilation: The spacing between kernel elements.
        groups: The number of groups into which input and output channels are split.
        bias: Whether to add a learnable bias.
        activation: The name of the activation to apply to the result, such as "relu".
        initializer: The weight's initializer, from `nn.init`. The bias then starts at 0. By default
            both are uniform within ±1/√fan-in, as in PyTorch.
    """

    static = True
    rank = 1

    def __call__(self, x: Operand) -> Operand:
        return ops.conv1d(x, self.weight, self.bias, *self.settings)


class Conv2d(_Conv):
    """A convolution from [N, height, width, in] to [N, new height, new width, out].

    The weight is [out, kernel height, kernel width, in/groups]. A call may take `max_pool`, a
    kernel size, to apply max pooling in the same pass.

    Args:
        in_channels: The number of input channels.
        out_channels: The number of output channels.
        kernel_size: The size of a filter: one integer, or one for each spatial axis.
        stride: The step between windows, in the same form.
        padding: The zero padding on each side, in the same form, or "same" or "valid".
        dilation: The spacing between kernel elements.
        groups: The number of groups into which input and output channels are split.
        bias: Whether to add a learnable bias.
        activation: The name of the activation to apply to the result, such as "relu".
        initializer: The weight's initializer, from `nn.init`. The bias then starts at 0. By default
            both are uniform within ±1/√fan-in, as in PyTorch.
    """

    static = True
    rank = 2

    def __call__(self, x: Operand, max_pool: Size | None = None) -> Operand:
        return ops.conv2d(x, self.weight, self.bias, *self.settings, max_pool)


class ResidualBlock(Module):
    """ResNet's basic block: two 3×3 convolutions with batch norm, and a skip connection.

    It maps [N, height, width, in] to [N, ⌈height/stride⌉, ⌈width/stride⌉, out]. He et al. 2015.

    Args:
        in_channels: The number of input channels.
        out_channels: The number of output channels.
        stride: The stride of the first convolution.
    """

    static = True

    @checked
    def __init__(self, in_channels: Count, out_channels: Count, stride: Count = 1) -> None:
        self.first = _ConvNorm(in_channels, out_channels, 3, stride)
        self.second = _ConvNorm(out_channels, out_channels, 3, 1)
        keeps_shape = stride == 1 and in_channels == out_channels
        self.shortcut = None if keeps_shape else _ConvNorm(in_channels, out_channels, 1, stride)

    def __call__(self, x: Operand) -> Operand:
        inner = _relu_after(self.first, x)
        return _relu_after(self.second, inner, self.shortcut(x) if self.shortcut else x)


class _ConvNorm(Module):
    """A convolution without a bias, followed by batch norm."""

    static = True

    def __init__(self, in_channels: int, out_channels: int, size: int, stride: int) -> None:
        self.conv = Conv2d(
            in_channels,
            out_channels,
            size,
            stride,
            "same",
            bias=False,
            initializer=init.kaiming_normal(),
        )
        self.norm = BatchNorm(out_channels)

    def __call__(self, x: Operand) -> Operand:
        return self.norm(self.conv(x))


def _relu_after(layer: Module, x: Operand, shortcut: Operand = None) -> Operand:
    """Compute relu(layer(x) + shortcut), inside the batch norm unless a user has replaced it."""
    if type(layer) is _ConvNorm and type(layer.norm) is BatchNorm:
        return layer.norm.then_relu(layer.conv(x), shortcut)
    return ops.relu(layer(x) if shortcut is None else layer(x) + shortcut)


def _image(input_shape: Sequence[int]) -> Sequence[int]:
    """Refuse the shape of an example that is no image."""
    if len(input_shape) != 3:
        raise UserError(
            f"needs images [height, width, channels], and an example here has shape "
            f"{tuple(input_shape)}. Leave the model unset to get one that suits the data."
        )
    return input_shape


class CNN(Module):
    """A convolutional network, from images [N, height, width, C] to `[N, out_features]`.

    It has a convolution and 2×2 max pooling for each entry of `channels`, and then dense layers.

    Args:
        input_shape: One example's [height, width, channels].
        out_features: The number of outputs.
        channels: The output channels of each convolution.
        kernel_size: The height and width of the filters.
        hidden: The width of each hidden dense layer.
        activation: The name of the activation after each convolution and hidden layer.
        batch_norm: Whether batch norm follows each convolution.
        dropout: The dropout probability after each hidden dense layer.
    """

    static = True

    @checked
    def __init__(
        self,
        input_shape: Sequence[int],
        out_features: Count,
        channels: Sequence[Count] = (32, 64),
        kernel_size: Count = 3,
        hidden: Sequence[Count] = (128,),
        activation: ActivationName = "relu",
        batch_norm: bool = False,
        dropout: Fraction = 0.0,
    ) -> None:
        height, width, depth = _image(input_shape)
        if min(height, width) >> len(channels) == 0:
            raise UserError(
                f"{len(channels)} poolings leave nothing of a {height}×{width} image. List fewer.",
                "channels",
            )
        depths, inner = [depth, *channels], "identity" if batch_norm else activation
        self.convs = [
            Conv2d(a, b, kernel_size, padding="same", bias=not batch_norm, activation=inner)
            for a, b in pairwise(depths)
        ]
        self.norms = [BatchNorm(each) for each in channels] if batch_norm else []
        self.activation = activation
        sizes = [(height >> len(channels)) * (width >> len(channels)) * depths[-1], *hidden]
        self.hidden = [Linear(a, b, activation=activation) for a, b in pairwise(sizes)]
        self.dropout = Dropout(dropout)
        self.output = Linear(sizes[-1], out_features)

    def __call__(self, x: Operand) -> Operand:
        for place, conv in enumerate(self.convs):
            if self.norms:
                x = ops.max_pool2d(
                    activate(self.norms[place](conv(x)), ACTIVATIONS[self.activation]), 2
                )
            else:
                x = conv(x, max_pool=2)
        x = ops.flatten(x)
        for layer in self.hidden:
            x = self.dropout(layer(x))
        return self.output(x)


class ResNet(Module):
    """A residual network, from images [N, height, width, C] to `[N, out_features]`.

    It has a stem, then stages of residual blocks. Each stage but the first halves the height and
    the width.

    Args:
        input_shape: One example's [height, width, channels].
        out_features: The number of outputs.
        channels: The channels of each stage.
        blocks: The number of residual blocks in each stage.
    """

    static = True

    @checked
    def __init__(
        self,
        input_shape: Sequence[int],
        out_features: Count,
        channels: Sequence[Count] = (16, 32, 64),
        blocks: Count = 1,
    ) -> None:
        if not channels:
            raise UserError("expected at least one stage.", "channels")
        self.stem = _ConvNorm(_image(input_shape)[2], channels[0], 3, 1)
        for each in channels if blocks > 1 else ():
            require_room_for_copies(ResidualBlock(each, each), blocks - 1, "blocks")
        self.blocks = [
            ResidualBlock(b if block else a, b, 2 if stage and not block else 1)
            for stage, (a, b) in enumerate(pairwise([channels[0], *channels]))
            for block in range(blocks)
        ]
        self.output = Linear(channels[-1], out_features)

    def __call__(self, x: Operand) -> Operand:
        x = _relu_after(self.stem, x)
        for block in self.blocks:
            x = block(x)
        return self.output(ops.global_avg_pool(x))
