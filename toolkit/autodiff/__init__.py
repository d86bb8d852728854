"""Reverse-mode differentiation: tensors, the tape that records ops on them, and its checks."""

from toolkit.autodiff.gradient import value_and_grad
from toolkit.autodiff.op import Differentiated, Operand, composite, fused, op, value_of
from toolkit.autodiff.tape import Tape
from toolkit.autodiff.tensor import OPS, Tensor

__all__ = [
    "OPS",
    "Differentiated",
    "Operand",
    "Tape",
    "Tensor",
    "composite",
    "fused",
    "op",
    "value_and_grad",
    "value_of",
]
