"""Layers without parameters. Each applies the op of the same name."""

from collections.abc import Sequence
from dataclasses import dataclass

from toolkit import ops
from toolkit.autodiff import Operand
from toolkit.errors import UserError
from toolkit.nn.module import Module
from toolkit.ops.windows import Size
from toolkit.settings import Finite, Positive


class ReLU(Module):
    """Applies max(x, 0) to each element."""

    static = True
    __call__ = staticmethod(ops.relu)


class GELU(Module):
    """Applies GELU, in its tanh approximation, to each element."""

    static = True
    __call__ = staticmethod(ops.gelu)


class SiLU(Module):
    """Applies x·sigmoid(x) to each element."""

    static = True
    __call__ = staticmethod(ops.silu)


class Tanh(Module):
    """Applies the hyperbolic tangent to each element."""

    static = True
    __call__ = staticmethod(ops.tanh)


class Sigmoid(Module):
    """Applies 1 / (1 + e^−x) to each element."""

    static = True
    __call__ = staticmethod(ops.sigmoid)


class GatedGELU(Module):
    """Multiplies the GELU of the first half of [..., 2F] by the second, and returns [..., F]."""

    static = True
    __call__ = staticmethod(ops.gated_gelu)


class Softmax(Module):
    """Turns logits into probabilities over the last axis."""

    static = True
    __call__ = staticmethod(ops.softmax)


class LogSoftmax(Module):
    """Turns logits into log-probabilities over the last axis."""

    static = True
    __call__ = staticmethod(ops.log_softmax)


class Flatten(Module):
    """Flattens each example, from [N, ...] to [N, features]."""

    static = True
    __call__ = staticmethod(ops.flatten)


class GlobalAvgPool(Module):
    """Averages over the spatial axes, from [N, ..., C] to [N, C]."""

    static = True
    __call__ = staticmethod(ops.global_avg_pool)


class GlobalMaxPool(Module):
    """Takes the largest value over the spatial axes, from [N, ..., C] to [N, C]."""

    static = True
    __call__ = staticmethod(ops.global_max_pool)


class LastStep(Module):
    """Takes the last step of each sequence, from [N, T, C] to [N, C]."""

    static = True

    def __call__(self, x: Operand) -> Operand:
        if x.ndim < 3:
            raise UserError(f"the last step needs input of shape [N, T, C], got {x.shape}.")
        return x[:, -1]


@dataclass(eq=False)
class LeakyReLU(Module):
    """Applies the leaky ReLU: x where x > 0, and `negative_slope * x` elsewhere.

    Args:
        negative_slope: The slope for negative inputs.
    """

    static = True
    negative_slope: Finite = 0.01

    def __call__(self, x: Operand) -> Operand:
        return ops.leaky_relu(x, self.negative_slope)


@dataclass(eq=False)
class SoftCap(Module):
    """Applies `cap * tanh(x / cap)` to each element, which keeps it within ±cap.

    Args:
        cap: The bound, above 0.
    """

    static = True
    cap: Positive = 30.0

    def __call__(self, x: Operand) -> Operand:
        return ops.soft_cap(x, self.cap)


@dataclass(eq=False)
class Reshape(Module):
    """Reshapes each example, from [N, ...] to `[N, *shape]`.

    Args:
        shape: The new shape of one example, in which one size may be −1.
    """

    static = True
    shape: Sequence[int]

    def __call__(self, x: Operand) -> Operand:
        return ops.reshape(x, (len(x), *self.shape))


@dataclass(eq=False)
class _Pool(Module):
    """The settings of a pooling layer."""

    kernel_size: Size = 2
    stride: Size | None = None
    padding: Size = 0


class MaxPool1d(_Pool):
    """Max pooling over [N, length, C].

    Args:
        kernel_size: The window size: one integer, or one for each spatial axis.
        stride: The step between windows, by default `kernel_size`.
        padding: The padding on each side, at most half of `kernel_size`.
    """

    static = True

    def __call__(self, x: Operand) -> Operand:
        return ops.max_pool1d(x, self.kernel_size, self.stride, self.padding)


class MaxPool2d(_Pool):
    """Max pooling over [N, height, width, C].

    Args:
        kernel_size: The window size: one integer, or one for each spatial axis.
        stride: The step between windows, by default `kernel_size`.
        padding: The padding on each side, at most half of `kernel_size`.
    """

    static = True

    def __call__(self, x: Operand) -> Operand:
        return ops.max_pool2d(x, self.kernel_size, self.stride, self.padding)


class AvgPool1d(_Pool):
    """Average pooling over [N, length, C]. Padding counts as zeros.

    Args:
        kernel_size: The window size: one integer, or one for each spatial axis.
        stride: The step between windows, by default `kernel_size`.
        padding: The padding on each side, at most half of `kernel_size`.
    """

    static = True

    def __call__(self, x: Operand) -> Operand:
        return ops.avg_pool1d(x, self.kernel_size, self.stride, self.padding)


class AvgPool2d(_Pool):
    """Average pooling over [N, height, width, C]. Padding counts as zeros.

    Args:
        kernel_size: The window size: one integer, or one for each spatial axis.
        stride: The step between windows, by default `kernel_size`.
        padding: The padding on each side, at most half of `kernel_size`.
    """

    static = True

    def __call__(self, x: Operand) -> Operand:
        return ops.avg_pool2d(x, self.kernel_size, self.stride, self.padding)
