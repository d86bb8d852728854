"""The CUDA forms of the ops, each with the samples of the self-check that it must first pass."""

from toolkit.ops.gpu import attention, dense, indexing, norms, recurrence, tabular, windows

__all__ = ["attention", "dense", "indexing", "norms", "recurrence", "tabular", "windows"]
