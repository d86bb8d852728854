"""Normalisation layers. Channels are the last axis."""

from typing import Any

from toolkit import ops
from toolkit.autodiff import Operand
from toolkit.errors import UserError
from toolkit.nn import init
from toolkit.nn.mode import training_pass
from toolkit.nn.module import Module, Parameter, Statistic
from toolkit.ops.norms import (
    BatchMoments,
    batch_moments,
    normalize_and_relu,
    normalize_batch,
    offset_rms_norm,
)
from toolkit.settings import Count, Positive, Share, checked


class RMSNorm(Module):
    """RMS normalisation over the last axis of [..., C], with a learnable scale.

    Args:
        normalized_shape: The number of channels, C.
        eps: Added to the mean square, inside the square root.
        unit_offset: Whether the factor is 1 + weight, with a weight that starts at 0, as in Gemma.
    """

    static = True

    @checked
    def __init__(
        self, normalized_shape: Count, eps: Positive = 1e-6, *, unit_offset: bool = False
    ) -> None:
        self.weight = Parameter((normalized_shape,), init.zeros if unit_offset else init.ones)
        self.eps, self.unit_offset = eps, unit_offset

    def __call__(self, x: Operand) -> Operand:
        return (offset_rms_norm if self.unit_offset else ops.rms_norm)(x, self.weight, self.eps)


class _Affine(Module):
    """A norm's trained scale and shift for each channel."""

    def __init__(self, channels: int, eps: float) -> None:
        self.weight = Parameter((channels,), init.ones)
        self.bias = Parameter((channels,), init.zeros)
        self.eps = eps


class LayerNorm(_Affine):
    """Layer normalisation over the last axis of [..., C], with a learnable scale and bias.

    Args:
        normalized_shape: The number of channels, C.
        eps: Added to the variance, inside the square root.
    """

    static = True

    @checked
    def __init__(self, normalized_shape: Count, eps: Positive = 1e-5) -> None:
        super().__init__(normalized_shape, eps)

    def __call__(self, x: Operand) -> Operand:
        return ops.layer_norm(x, self.weight, self.bias, self.eps)


class GroupNorm(_Affine):
    """Group normalisation of [N, ..., C], with a learnable scale and bias for each channel.

    The statistics are taken over each example's positions and each group of its channels.

    Args:
        num_groups: The number of groups, which must divide C.
        num_channels: The number of channels, C.
        eps: Added to the variance, inside the square root.
    """

    static = True

    @checked
    def __init__(self, num_groups: Count, num_channels: Count, eps: Positive = 1e-5) -> None:
        if num_channels % num_groups:
            raise UserError(
                f"must divide the {num_channels} channels, got {num_groups}.", "num_groups"
            )
        super().__init__(num_channels, eps)
        self.num_groups = num_groups

    def __call__(self, x: Operand) -> Operand:
        return ops.group_norm(x, self.num_groups, self.weight, self.bias, self.eps)


class BatchNorm(_Affine):
    """Batch normalisation of [N, ..., C], of any rank, with a learnable scale and bias.

    Training uses the batch's statistics, and evaluation the running ones. A batch with a single
    value for each channel has no variance, so it gets the running statistics too.

    Args:
        num_features: The number of channels, C.
        eps: Added to the variance, inside the square root.
        momentum: The weight of each batch in the running statistics, as in PyTorch.
    """

    static = True

    @checked
    def __init__(self, num_features: Count, eps: Positive = 1e-5, momentum: Share = 0.1) -> None:
        super().__init__(num_features, eps)
        self.running_mean = Statistic((num_features,), 0.0)
        self.running_var = Statistic((num_features,), 1.0)
        self.momentum = momentum

    def __call__(self, x: Operand) -> Operand:
        if isinstance(statistics := self._statistics(x), BatchMoments):
            return normalize_batch(x, self.weight, self.bias, self.eps, statistics)
        mean, variance = statistics
        return ops.batch_norm(x, mean, variance, self.weight, self.bias, eps=self.eps)

    def then_relu(self, x: Operand, shortcut: Operand = None) -> Operand:
        """Compute `relu(self(x) + shortcut)`, in fewer passes over memory.

        Args:
            x: The input, [N, ..., C].
            shortcut: A skip connection of the same shape, or None.
        """
        return normalize_and_relu(
            x, self.weight, self.bias, shortcut, self.eps, self._statistics(x)
        )

    def _statistics(self, x: Operand) -> Any:
        """Give the running mean and variance, or in training, measure and note the batch's."""
        mean, variance, current = self.running_mean, self.running_var, training_pass()
        if current is None or x.size == x.shape[-1]:
            return mean.data, variance.data
        moments = batch_moments(x, self.weight, self.bias)
        current.observed.append((mean, moments.values[0], self.momentum))
        current.observed.append((variance, moments.values[2], self.momentum))
        return moments
