"""Sampling from a model of the next token."""

from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from toolkit.backend import Array, namespace, random, to_host
from toolkit.errors import UserError
from toolkit.settings import Count, NonNegative, checked


@checked
def generate(
    model: Any,
    prompt: Sequence[int],
    tokens: Count,
    *,
    temperature: NonNegative = 0.0,
    top_k: Count | None = None,
    seed: int = 0,
    context: Count | None = None,
    end: int | None = None,
) -> Iterator[int]:
    """Sample tokens from a language model, and return an iterator over the new ones.

    A model with a `new_cache()` method is given each token only once. When the text grows longer
    than `context`, the model starts again from the last `context // 2` tokens, so that it never
    sees a longer sequence than it was trained on.

    Args:
        model: Maps tokens [1, T] to next-token logits, [1, T, vocabulary].
        prompt: The tokens to start from, at least one.
        tokens: The maximum number of new tokens.
        temperature: The logits are divided by it. 0 means greedy decoding.
        top_k: Sample among this many of the likeliest tokens. None means all.
        seed: The random seed.
        context: The maximum number of tokens that the model sees at once, or None for no limit.
        end: The end-of-sequence token, after which sampling stops, or None.
    """
    if not len(prompt):
        raise UserError("expected at least one token to start from.", "prompt")
    window = list(prompt)[-(context or 0) :]
    new_cache = getattr(model, "new_cache", lambda: None)
    xp = namespace(next(iter(getattr(model, "parameters", dict)().values()), None))

    def run() -> Iterator[int]:
        nonlocal window
        cache, seen = new_cache(), 0
        for place in range(tokens):
            if context and len(window) > context:
                window, cache, seen = window[-max(1, context // 2) :], new_cache(), 0
            new = xp.asarray([window if cache is None else window[seen:]])
            logits = model(new) if cache is None else model(new, cache)
            seen = len(window)
            key = random.key(seed, "sample", place)
            window.append(_choose(to_host(logits[0, -1]), temperature, top_k, key))
            yield window[-1]
            if window[-1] == end:
                return

    return run()


def _choose(logits: Array, temperature: float, top_k: int | None, key: int) -> int:
    """Draw one token from its logits."""
    order = np.argsort(-logits, kind="stable")[:top_k]
    if not temperature:
        return int(order[0])
    with np.errstate(over="ignore"):
        weights = np.exp((logits[order].astype(np.float64) - logits[order[0]]) / temperature)
    totals = np.cumsum(weights)
    drawn = random.uniform(key, (1,))[0] * totals[-1]
    return int(order[np.searchsorted(totals[:-1], drawn, side="right")])
