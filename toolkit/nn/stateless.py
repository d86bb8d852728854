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
    static = True
    __call__ = staticmethod(ops.relu)


class GELU(Module):
    static = True
    __call__ = staticmethod(ops.gelu)


class SiLU(Module):
    static = True
    __call__ = staticmethod(ops.silu)


class Tanh(Module):
    static = True
    __call__ = staticmethod(ops.tanh)


class Sigmoid(Module):
    static = True
    __call__ = staticmethod(ops.sigmoid)


class GatedGELU(Module):
    __call__ = staticmethod(ops.gated_gelu)


class Softmax(Module):
    __call__ = staticmethod(ops.softmax)


class LogSoftmax(Module):
    __call__ = staticmethod(ops.log_softmax)


class Flatten(Module):
    static = True
    __call__ = staticmethod(ops.flatten)


class GlobalAvgPool(Module):
    __call__ = staticmethod(ops.global_avg_pool)


class GlobalMaxPool(Module):
    __call__ = staticmethod(ops.global_max_pool)


class LastStep(Module):
    """[N, T, C] to [N, C]."""

    def __call__(self, x: Operand) -> Operand:
        if x.ndim < 3:
            raise UserError(f"the last step needs input of shape [N, T, C], got {x.shape}.")
        return x[:, -1]


@dataclass(eq=False)
class LeakyReLU(Module):
    negative_slope: Finite = 0.01

    def __call__(self, x: Operand) -> Operand:
        return ops.leaky_relu(x, self.negative_slope)


@dataclass(eq=False)
class SoftCap(Module):
    cap: Positive = 30.0

    def __call__(self, x: Operand) -> Operand:
        return ops.soft_cap(x, self.cap)


@dataclass(eq=False)
class Reshape(Module):
    """Gives each example this shape."""

    shape: Sequence[int]

    def __call__(self, x: Operand) -> Operand:
        return ops.reshape(x, (len(x), *self.shape))


@dataclass(eq=False)
class _Pool(Module):
    kernel_size: Size = 2
    stride: Size | None = None
    padding: Size = 0


class MaxPool1d(_Pool):
    def __call__(self, x: Operand) -> Operand:
        return ops.max_pool1d(x, self.kernel_size, self.stride, self.padding)


class MaxPool2d(_Pool):
    def __call__(self, x: Operand) -> Operand:
        return ops.max_pool2d(x, self.kernel_size, self.stride, self.padding)


class AvgPool1d(_Pool):
    def __call__(self, x: Operand) -> Operand:
        return ops.avg_pool1d(x, self.kernel_size, self.stride, self.padding)


class AvgPool2d(_Pool):
    def __call__(self, x: Operand) -> Operand:
        return ops.avg_pool2d(x, self.kernel_size, self.stride, self.padding)
