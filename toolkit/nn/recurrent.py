"""Recurrent layers: one layer and one direction, on [N, T, features]."""

from typing import ClassVar

from toolkit import ops
from toolkit.autodiff import Operand, value_of
from toolkit.backend import namespace
from toolkit.backend.elementwise import zeros
from toolkit.errors import UserError
from toolkit.nn import init
from toolkit.nn.module import Module, Parameter
from toolkit.ops.recurrence import gru_steps, lstm_steps
from toolkit.settings import Count, checked


class _Recurrent(Module):
    """The weights and biases of a recurrent layer with `gates` gates."""

    gates: ClassVar[int]

    @checked
    def __init__(self, input_size: Count, hidden_size: Count) -> None:
        rows, start = self.gates * hidden_size, init.uniform(bound=hidden_size**-0.5)
        self.weight_ih = Parameter((rows, input_size), start)
        self.weight_hh = Parameter((rows, hidden_size), start)
        self.bias_ih, self.bias_hh = Parameter((rows,), start), Parameter((rows,), start)

    def _state(self, x: Operand, given: Operand) -> Operand:
        """Check the input and a given first state, and give that state or zeros."""
        shape = (len(x), self.weight_hh.shape[1])
        if x.ndim != 3 or not x.shape[1]:
            raise UserError(
                f"{type(self).__name__} needs input of shape [N, T, features], got {x.shape}."
            )
        if given is not None and given.shape != shape:
            raise UserError(f"expected shape {shape}, got {given.shape}.", "state")
        weight = value_of(self.weight_hh)
        return zeros(shape, weight.dtype, namespace(weight)) if given is None else given


class GRU(_Recurrent):
    """A gated recurrent unit with one layer and one direction, as in PyTorch. Cho et al. 2014.

    A call takes x, `[N, T, input_size]`, and an optional initial state, `[N, hidden_size]`. It
    returns the outputs, `[N, T, hidden_size]`, and the final state.

    Args:
        input_size: The number of input features at each step.
        hidden_size: The size of the hidden state.
    """

    static = True
    gates = 3

    def __call__(self, x: Operand, state: Operand = None) -> tuple[Operand, Operand]:
        state = self._state(x, state)
        inputs = ops.dense(x, self.weight_ih, self.bias_ih)
        outputs = gru_steps(inputs, self.weight_hh, self.bias_hh, state)
        return outputs, outputs[:, -1]


class LSTM(_Recurrent):
    """A long short-term memory with one layer and one direction, as in PyTorch.

    A call takes x, `[N, T, input_size]`, and an optional initial `(hidden, cell)`, each `[N,
    hidden_size]`. It returns the outputs, `[N, T, hidden_size]`, and the final `(hidden, cell)`.

    Args:
        input_size: The number of input features at each step.
        hidden_size: The size of the hidden state.
    """

    static = True
    gates = 4

    def __call__(
        self, x: Operand, state: tuple[Operand, Operand] | None = None
    ) -> tuple[Operand, tuple[Operand, Operand]]:
        hidden, cell = (self._state(x, each) for each in state or (None, None))
        projected = ops.dense(x, self.weight_ih, self.bias_ih + self.bias_hh)
        states = lstm_steps(projected, self.weight_hh, hidden, cell)
        return states[0], (states[0, :, -1], states[1, :, -1])
