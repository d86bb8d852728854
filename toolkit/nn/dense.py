"""Fully connected layers and the models made of them."""

import itertools
import math
from collections.abc import Sequence

from toolkit import ops
from toolkit.autodiff import Operand
from toolkit.nn import init
from toolkit.nn.mode import training_pass
from toolkit.nn.module import Module, Parameter
from toolkit.ops.activations import ActivationName
from toolkit.settings import Count, Fraction, checked


def weight_and_bias(
    shape: Sequence[int], bias: bool, initializer: init.Initializer | None
) -> tuple[Parameter, Parameter | None]:
    """Declare a layer's weight, [out, ...], and its bias if it has one.

    Both start within ±1/√fan-in, as in PyTorch. With an initialiser, the bias starts at 0.
    """
    default = init.uniform(bound=math.prod(shape[1:]) ** -0.5)
    weight = Parameter(shape, initializer or default)
    return weight, Parameter(shape[:1], init.zeros if initializer else default) if bias else None


class Linear(Module):
    """A dense layer, `activation(x @ weight.T + bias)`, from [..., in] to [..., out].

    The weight is [out, in], and the bias [out].

    Args:
        in_features: The size of the input's last axis.
        out_features: The size of the output's last axis.
        bias: Whether to add a learnable bias.
        activation: The name of the activation to apply to the result, such as "relu".
        initializer: The weight's initializer, from `nn.init`. The bias then starts at 0. By default
            both are uniform within ±1/√fan-in, as in PyTorch.
    """

    static = True

    @checked
    def __init__(
        self,
        in_features: Count,
        out_features: Count,
        bias: bool = True,
        *,
        activation: ActivationName = "identity",
        initializer: init.Initializer | None = None,
    ) -> None:
        self.weight, self.bias = weight_and_bias((out_features, in_features), bias, initializer)
        self.activation = activation

    def __call__(self, x: Operand) -> Operand:
        return ops.dense(x, self.weight, self.bias, self.activation)


class Dropout(Module):
    """In training, zeroes each element of [N, ...] at random, and divides the rest by 1 − p.

    Args:
        p: The probability that an element is zeroed.
    """

    static = True

    @checked
    def __init__(self, p: Fraction = 0.5) -> None:
        self.p = p

    def __call__(self, x: Operand) -> Operand:
        if not self.p or (current := training_pass()) is None:
            return x
        return ops.dropout(x, self.p, current.next_key("dropout"), current.first_example)


class MLP(Module):
    """A multilayer perceptron, from [N, ...] to `[N, out_features]`.

    It flattens each example, then applies dense layers with an activation and dropout.

    Args:
        in_features: The number of values in one example.
        out_features: The number of outputs.
        hidden: The width of each hidden dense layer.
        activation: The name of the hidden layers' activation.
        dropout: The dropout probability after each hidden dense layer.
    """

    static = True

    @checked
    def __init__(
        self,
        in_features: Count,
        out_features: Count,
        hidden: Sequence[Count] = (128, 128),
        activation: ActivationName = "relu",
        dropout: Fraction = 0.0,
    ) -> None:
        sizes = [in_features, *hidden]
        self.hidden = [Linear(a, b, activation=activation) for a, b in itertools.pairwise(sizes)]
        self.dropout = Dropout(dropout)
        self.output = Linear(sizes[-1], out_features)

    def __call__(self, x: Operand) -> Operand:
        x = ops.flatten(x)
        for layer in self.hidden:
            x = self.dropout(layer(x))
        return self.output(x)


class LinearModel(Module):
    """Linear or logistic regression: one dense layer, from [N, ...] to `[N, out_features]`.

    It flattens each example first.

    Args:
        in_features: The number of values in one example.
        out_features: The number of outputs.
    """

    static = True

    def __init__(self, in_features: Count, out_features: Count) -> None:
        self.output = Linear(in_features, out_features)

    def __call__(self, x: Operand) -> Operand:
        return self.output(ops.flatten(x))
