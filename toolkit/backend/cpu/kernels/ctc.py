"""The forward-backward recursion of CTC, in float64 whatever the input's precision."""

import numpy as np

from toolkit.backend.arrays import Array
from toolkit.backend.cpu.scalar import kernel


@kernel
def _log_sum(a: float, b: float, c: float) -> float:
    """Compute log(e^a + e^b + e^c) without overflow."""
    peak = max(a, b, c)
    if peak == -np.inf:
        return a + b + c
    return float(peak + np.log(np.exp(a - peak) + np.exp(b - peak) + np.exp(c - peak)))


@kernel
def align(
    log_probs: Array,
    states: Array,
    frames: Array,
    lengths: Array,
    if_impossible: float,
    losses: Array,
    dlogs: Array,
) -> None:
    """Fill in each example's loss, and add its gradient to `dlogs`, which starts as zeros.

    `states` has each target with its blanks. The other arguments are those of
    `losses.alignment.alignment_loss`.
    """
    for n in range(len(states)):
        size, state, logs = 2 * lengths[n] + 1, states[n], log_probs[n]
        # Two spare columns stand for the states that lie beyond either end.
        alpha = np.full((frames[n] + 1, size + 2), -np.inf)
        alpha[0, 2] = 0
        for t in range(frames[n]):
            for s in range(size):
                jump = alpha[t, s] if s >= 2 and state[s] != state[s - 2] else -np.inf
                arrive = _log_sum(alpha[t, s + 2], alpha[t, s + 1], jump)
                alpha[t + 1, s + 2] = arrive + logs[t, state[s]]
        total = _log_sum(alpha[-1, -1], alpha[-1, -2], -np.inf)
        losses[n] = if_impossible if total == -np.inf else -total
        if total == -np.inf:
            continue
        beta = np.full(size + 2, -np.inf)
        beta[max(size - 2, 0) : size] = 0
        for t in range(frames[n] - 1, -1, -1):
            for s in range(size):
                dlogs[n, t, state[s]] -= np.exp(alpha[t + 1, s + 2] + beta[s] - total)
                beta[s] += logs[t, state[s]]
            for s in range(size):
                jump = beta[s + 2] if s + 2 < size and state[s] != state[s + 2] else -np.inf
                beta[s] = _log_sum(beta[s], beta[s + 1], jump)
