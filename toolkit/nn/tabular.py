"""Models for tables: an MLP and the TabM ensemble, both on embedded columns."""

import itertools
from collections.abc import Sequence
from typing import Annotated

import numpy as np

from toolkit import ops
from toolkit.autodiff import Operand
from toolkit.backend import Array, Shape, random
from toolkit.backend.arrays import on_device_of
from toolkit.errors import UserError
from toolkit.nn import init
from toolkit.nn.dense import MLP
from toolkit.nn.mode import training_pass
from toolkit.nn.module import Module, Parameter, Statistic
from toolkit.ops.activations import ActivationName
from toolkit.ops.tabular import embed_codes, member_activation, piecewise_linear, to_members
from toolkit.settings import Count, Fraction, Natural, Range, checked
from toolkit.system.memory import require_room

Bins = Annotated[int, Range("a whole number from 2 to 1,024", lambda x: x in range(2, 1025))]

_FITTED_VALUES = 1 << 23


class ColumnEmbedding(Module):
    """An embedding of a table's columns, from `[N, in_features]` to `[N, self.out_features]`.

    A row has its numeric features first and the integer codes of its categorical features last. Any
    features between them pass through. A numeric feature gets a piecewise-linear embedding
    (Gorishniy, Rubachev and Babenko 2022), and a code a learned vector. The code −1 stands for any
    unknown level.

    Args:
        in_features: The number of values in one row.
        number_features: How many of them are numeric. None means all that are not codes.
        category_levels: The number of levels of each categorical feature.
        width: The size of each column's embedding.
        bins: The maximum number of bins of a numeric feature. `fit` places them.
    """

    static = True

    @checked
    def __init__(
        self,
        in_features: Count,
        number_features: Natural | None = None,
        category_levels: Sequence[Count] = (),
        width: Count = 16,
        bins: Bins = 48,
    ) -> None:
        codes = len(category_levels)
        numbers = in_features - codes if number_features is None else number_features
        if not 0 <= numbers <= in_features - codes:
            raise UserError(f"{numbers} numbers and {codes} codes exceed {in_features} features.")
        self._numbers, self._first_code = numbers, in_features - codes
        self._is_whole = numbers == in_features
        require_room(8.0 * numbers * bins * width, "the columns' embeddings", "Lower their size.")
        self.widths = np.repeat([width, 1, width], [numbers, self._first_code - numbers, codes])
        """The number of outputs that each feature gives."""
        self.out_features, start = int(self.widths.sum()), init.uniform(bound=width**-0.5)
        if numbers:
            self.edges = Statistic((numbers, bins + 1), np.linspace(-3, 3, bins + 1))
            self.rises = Parameter((numbers, bins, width), init.zeros, "embedding")
            self.slope = Parameter((numbers, width), start, "embedding")
            self.bias = Parameter((numbers, width), start, "embedding")
        if codes:
            ends = np.cumsum(np.add(category_levels, 1))
            self.code_rows = Statistic((2, codes), np.stack([ends - category_levels, ends - 1]))
            """Each category's row of `levels` for its code 0, and its last row."""
            # At 0, a level that training hardly sees adds no noise.
            self.levels = Parameter((int(ends[-1]), width), init.zeros, "embedding")
        self._has_codes = bool(codes)

    def fit(self, inputs: Array) -> None:
        """Place the bin edges at quantiles of the training data. Call it after `init`.

        Args:
            inputs: The training rows, [N, ...]. Of very many, an evenly spaced sample is used.
        """
        if self._numbers:
            stride = -(-len(inputs) // max(1000, _FITTED_VALUES // len(self.widths)))
            rows, edges = inputs[::stride], self.edges.data
            columns = rows.reshape(len(rows), -1).T[: self._numbers].astype(edges.dtype)
            fitted = np.stack([bin_edges(each, edges.shape[1] - 1) for each in columns])
            edges[...] = on_device_of(edges, fitted)

    def __call__(self, x: Operand) -> Operand:
        x, parts = ops.flatten(x), []
        if self._numbers:
            numbers = x if self._is_whole else x[:, : self._numbers]
            own = self.edges.data, self.rises, self.slope, self.bias
            parts.append(ops.flatten(piecewise_linear(numbers, *own)))
        if self._numbers < self._first_code:
            parts.append(x[:, self._numbers : self._first_code])
        if self._has_codes:
            codes = x[:, self._first_code :]
            parts.append(ops.flatten(embed_codes(self.levels, codes, self.code_rows.data)))
        return parts[0] if len(parts) == 1 else ops.concatenate(parts, axis=1)


def bin_edges(values: Array, bins: int) -> Array:
    """The edges of at most `bins` bins, [bins + 1], padded by repeating the last.

    Few distinct values are all edges. Else half the edges are quantiles of the rows, and half those
    of the distinct values, which resolve a column that mostly has one value.
    """
    edges = np.unique(values)
    if len(edges) > bins + 1:
        pairs = ((values, bins - bins // 2), (edges, bins // 2))
        cuts = (np.quantile(x, np.linspace(0, 1, n + 1), method="nearest") for x, n in pairs)
        edges = np.union1d(*cuts)
    return np.pad(edges, (0, bins + 1 - len(edges)), "edge")


class Tabular(MLP):
    """An MLP on a `ColumnEmbedding`, from `[N, in_features]` to `[N, out_features]`.

    Args:
        in_features: The number of values in one row.
        out_features: The number of outputs.
        number_features: How many of a row's values are numeric, as for `ColumnEmbedding`.
        category_levels: The number of levels of each categorical feature.
        hidden: The width of each hidden dense layer.
        activation: The name of the hidden layers' activation.
        dropout: The dropout probability after each hidden dense layer.
        embedding: The size of each column's embedding.
        bins: The maximum number of bins of a numeric feature.
    """

    static = True

    @checked
    def __init__(
        self,
        in_features: Count,
        out_features: Count,
        number_features: Natural | None = None,
        category_levels: Sequence[Count] = (),
        hidden: Sequence[Count] = (256, 256),
        activation: ActivationName = "relu",
        dropout: Fraction = 0.15,
        embedding: Count = 16,
        bins: Bins = 48,
    ) -> None:
        own = number_features, category_levels, embedding, bins
        self.embedding = ColumnEmbedding(in_features, *own)
        super().__init__(self.embedding.out_features, out_features, hidden, activation, dropout)

    def __call__(self, x: Operand) -> Operand:
        return super().__call__(self.embedding(x))


class _SharedLayer(Module):
    """One layer of BatchEnsemble: a shared weight, between each member's own scales.

    The members' scales and biases are flat vectors, so that optimizers treat them like a bias.
    """

    static = True

    def __init__(self, members: int, fan_in: int, fan_out: int, start: init.Initializer) -> None:
        usual = init.uniform(bound=fan_in**-0.5)
        self.in_scale = Parameter((members * fan_in,), start)
        self.weight = Parameter((fan_out, fan_in), usual)
        self.out_scale = Parameter((members * fan_out,), init.ones)
        self.bias = Parameter(
            (members * fan_out,), lambda key, _: np.tile(usual(key, (fan_out,)), members)
        )


class _Heads(Module):
    """Each member's own last layer, from [N, K, in] to [N, K, out]."""

    static = True

    def __init__(self, members: int, fan_in: int, fan_out: int) -> None:
        usual = init.uniform(bound=fan_in**-0.5)
        self.weight = Parameter((members, fan_out, fan_in), usual, "output")
        self.bias = Parameter((members * fan_out,), usual)

    def __call__(self, x: Operand) -> Operand:
        y = ops.swapaxes(ops.matmul(ops.swapaxes(x, 0, 1), ops.swapaxes(self.weight, 1, 2)), 0, 1)
        return y + ops.reshape(self.bias, self.weight.shape[:2])


class TabM(Module):
    """TabM, an ensemble of MLPs that share most weights (Gorishniy, Kotelnikov and Babenko 2025).

    It takes `[N, in_features]`. In training it returns each member's outputs, `[N, members,
    out_features]`, and a run's loss is the mean of their losses. Otherwise it returns their mean,
    `[N, out_features]`. For classes that is the mean of the logits, where the paper takes that of
    the probabilities.

    Args:
        in_features: The number of values in one row.
        out_features: The number of outputs.
        number_features: How many of a row's values are numeric, as for `ColumnEmbedding`.
        category_levels: The number of levels of each categorical feature.
        hidden: The width of each hidden layer. The activation is ReLU.
        members: The size of the ensemble.
        dropout: The dropout probability after each hidden layer.
        embedding: The size of each column's embedding.
        bins: The maximum number of bins of a numeric feature.
    """

    static = True

    @checked
    def __init__(
        self,
        in_features: Count,
        out_features: Count,
        number_features: Natural | None = None,
        category_levels: Sequence[Count] = (),
        hidden: Sequence[Count] = (128, 128, 128),
        members: Count = 16,
        dropout: Fraction = 0.15,
        embedding: Count = 16,
        bins: Bins = 48,
    ) -> None:
        if not hidden:
            raise UserError("expected at least one layer.", "hidden")
        own = number_features, category_levels, embedding, bins
        self.embedding, self.dropout = ColumnEmbedding(in_features, *own), dropout
        widths = self.embedding.widths

        def by_column(key: int, shape: Shape) -> Array:
            """Draw a scale for each member and column. At first, members differ only in this."""
            return np.repeat(random.normal(key, (members, len(widths))), widths, axis=1).ravel()

        sizes = itertools.pairwise([self.embedding.out_features, *hidden])
        self.hidden = [
            _SharedLayer(members, a, b, init.ones if place else by_column)
            for place, (a, b) in enumerate(sizes)
        ]
        self.output = _Heads(members, hidden[-1], out_features)

    def __call__(self, x: Operand) -> Operand:
        outputs = self.each_member(x)
        return outputs if training_pass() else ops.mean(outputs, axis=1)

    def each_member(self, x: Operand) -> Operand:
        """The outputs of all members, [N, members, out_features]."""
        x = to_members(self.embedding(x), self.hidden[0].in_scale)
        following = [*(layer.in_scale for layer in self.hidden[1:]), None]
        for layer, after in zip(self.hidden, following, strict=True):
            mask = 0.0, 0, 0
            if self.dropout and (mode := training_pass()):
                mask = self.dropout, mode.next_key("dropout"), mode.first_example
            z = ops.dense(x, layer.weight)
            x = member_activation(z, layer.out_scale, layer.bias, after, *mask)
        return self.output(x)
