"""A decoder in the style of Gemma (Gemma Team 2024), and its layers. There are no biases."""

import math
from dataclasses import dataclass

from toolkit import ops
from toolkit.autodiff import Operand
from toolkit.backend import Array
from toolkit.errors import UserError
from toolkit.nn import init
from toolkit.nn.dense import Dropout, Linear
from toolkit.nn.module import Module, Parameter, require_room_for_copies
from toolkit.nn.norms import RMSNorm
from toolkit.ops.decoder import attend_within, unpacked_heads
from toolkit.settings import Count, Fraction, Positive, checked


class Embedding(Module):
    """A learnable lookup table, from integer tokens [...] to `[..., embedding_dim]`.

    Args:
        num_embeddings: The size of the vocabulary.
        embedding_dim: The size of each token's vector.
        initializer: The table's initializer, from `nn.init`. By default it is standard normal.
    """

    static = True

    @checked
    def __init__(
        self,
        num_embeddings: Count,
        embedding_dim: Count,
        *,
        initializer: init.Initializer | None = None,
    ) -> None:
        self.weight = Parameter(
            (num_embeddings, embedding_dim), initializer or init.normal(), "embedding"
        )

    def __call__(self, tokens: Array) -> Operand:
        return ops.embedding(tokens, self.weight)


@dataclass
class KeyValueCache:
    """One attention layer's keys and values for the positions that it has seen."""

    keys: Array = None
    values: Array = None

    def __len__(self) -> int:
        return 0 if self.keys is None else int(self.keys.shape[1])

    def extend(self, keys: Operand, values: Operand) -> tuple[Operand, Operand]:
        """Append new positions, [N, T, G, d], and give the keys and values of all so far."""
        if len(self):
            keys = ops.concatenate([self.keys, keys], 1)
            values = ops.concatenate([self.values, values], 1)
        self.keys, self.values = keys, values
        return keys, values


class SelfAttention(Module):
    """Multi-head self-attention, from [N, T, width] to the same shape.

    Its projection `qkv` outputs the queries, then the keys, then the values. A call may take a
    key-value cache of earlier positions.

    Args:
        width: The model dimension: the size of each position's vector.
        heads: The number of query heads.
        head_size: The size of a head, by default `width // heads`. RoPE needs an even one.
        kv_heads: The number of key and value heads, which must divide `heads`. 1 is multi-query
            attention, and None means `heads`.
        causal: Whether a position attends only to itself and those before it.
        rope: Whether queries and keys get rotary position embeddings (RoPE).
    """

    static = True

    @checked
    def __init__(
        self,
        width: Count,
        heads: Count = 4,
        head_size: Count | None = None,
        kv_heads: Count | None = None,
        causal: bool = True,
        rope: bool = True,
    ) -> None:
        self.heads, self.kv_heads = heads, kv_heads or heads
        self.head_size, self.causal, self.rope = head_size or width // heads, causal, rope
        if heads % self.kv_heads:
            raise UserError(f"must divide the {heads} heads, got {kv_heads}.", "kv_heads")
        if not self.head_size or (rope and self.head_size % 2):
            raise UserError(
                f"must be above 0, and even for rope, but is {self.head_size}.", "head_size"
            )
        self.qkv = Linear(width, (heads + 2 * self.kv_heads) * self.head_size, bias=False)
        self.output = Linear(heads * self.head_size, width, bias=False)

    def __call__(self, x: Operand, cache: KeyValueCache | None = None) -> Operand:
        if x.ndim != 3:
            raise UserError(f"attention needs input of shape [N, T, width], got {x.shape}.")
        packed = self.qkv(x).reshape(*x.shape[:2], -1, self.head_size)
        if cache is None:
            mixed = attend_within(packed, self.heads, self.rope, self.causal)
        else:
            query, key, value = unpacked_heads(
                packed, self.heads, len(cache) if self.rope else None
            )
            mixed = ops.attention(query, *cache.extend(key, value), causal=self.causal)
        return self.output(mixed.reshape(*x.shape[:2], -1))


class TransformerBlock(Module):
    """One layer of a transformer, from [N, T, width] to the same shape.

    It has self-attention and then a GEGLU feed-forward layer, each with RMS normalisation before it
    and a residual connection around it.

    Args:
        width: The model dimension: the size of each position's vector.
        heads: The number of query heads.
        head_size: The size of a head, by default `width // heads`. RoPE needs an even one.
        kv_heads: The number of key and value heads, which must divide `heads`. 1 is multi-query
            attention, and None means `heads`.
        hidden: The width of the feed-forward layer, by default 4·width.
        dropout: The dropout probability after attention and after the feed-forward layer.
        causal: Whether a position attends only to itself and those before it.
    """

    static = True

    @checked
    def __init__(
        self,
        width: Count,
        heads: Count = 4,
        head_size: Count | None = None,
        kv_heads: Count | None = None,
        hidden: Count | None = None,
        dropout: Fraction = 0.0,
        causal: bool = True,
    ) -> None:
        hidden = hidden or 4 * width
        self.attention_norm = RMSNorm(width, unit_offset=True)
        self.attention = SelfAttention(width, heads, head_size, kv_heads, causal)
        self.feed_forward_norm = RMSNorm(width, unit_offset=True)
        self.gate = Linear(width, 2 * hidden, bias=False)
        self.down = Linear(hidden, width, bias=False)
        self.dropout = Dropout(dropout)

    def __call__(self, x: Operand, cache: KeyValueCache | None = None) -> Operand:
        x = x + self.dropout(self.attention(self.attention_norm(x), cache))
        return x + self.dropout(self.down(ops.gated_gelu(self.gate(self.feed_forward_norm(x)))))


class Transformer(Module):
    """A decoder-only transformer, from tokens [N, T] to next-token logits, `[N, T, num_tokens]`.

    The output layer is tied to the embedding, unless `out_features` asks for another number of
    logits.

    Args:
        num_tokens: The size of the vocabulary.
        width: The model dimension: the size of each position's vector.
        layers: The number of blocks.
        heads: The number of query heads.
        head_size: The size of a head, by default `width // heads`. RoPE needs an even one.
        kv_heads: The number of key and value heads, which must divide `heads`.
        hidden: The width of the feed-forward layer, by default 4·width.
        dropout: The dropout probability after attention and after the feed-forward layer.
        logit_cap: The bound of a soft cap on the logits, or None.
        init_std: If given, all initial weights, including the norms', are drawn from a normal
            distribution with this standard deviation.
        out_features: The number of logits at each position, by default `num_tokens`.
    """

    static = True

    @checked
    def __init__(
        self,
        num_tokens: Count,
        width: Count = 128,
        layers: Count = 4,
        heads: Count = 4,
        head_size: Count | None = None,
        kv_heads: Count = 1,
        hidden: Count | None = None,
        dropout: Fraction = 0.0,
        logit_cap: Positive | None = 30.0,
        init_std: Positive | None = None,
        out_features: Count | None = None,
    ) -> None:
        labels, small = out_features or num_tokens, init.normal(std=0.02)
        is_tied = labels == num_tokens
        self.embedding = Parameter((num_tokens, width), small, "tied" if is_tied else "embedding")
        self.head = None if is_tied else Parameter((labels, width), small, "output")
        self.final_norm = RMSNorm(width, unit_offset=True)
        sizes = width, heads, head_size, kv_heads, hidden, dropout
        require_room_for_copies(TransformerBlock(*sizes), layers, "layers")
        self.layers = [TransformerBlock(*sizes) for _ in range(layers)]
        self.logit_cap = logit_cap
        if init_std:
            for _, parameter in self.named_parameters():
                parameter.initializer = init.normal(std=init_std)

    def new_cache(self) -> list[KeyValueCache]:
        """Make an empty cache. Pass it to successive calls, each with the new tokens alone."""
        return [KeyValueCache() for _ in self.layers]

    def __call__(self, tokens: Array, cache: list[KeyValueCache] | None = None) -> Operand:
        x = math.sqrt(self.embedding.shape[1]) * ops.embedding(tokens, self.embedding)
        for place, layer in enumerate(self.layers):
            x = layer(x, cache[place] if cache else None)
        logits = ops.dense(self.final_norm(x), self.embedding if self.head is None else self.head)
        return ops.soft_cap(logits, self.logit_cap) if self.logit_cap else logits
