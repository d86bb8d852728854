"""Capturing PyTorch's work by hand in a CUDA graph."""

from collections.abc import Callable

import torch

WARM_UP_CALLS = 3


def side_stream(device: str) -> "torch.cuda.Stream | None":
    """A stream to capture on. The CPU has none, and `Graphed` then only calls its function."""
    return torch.cuda.Stream() if device == "cuda" else None


class Graphed:
    """A function of no arguments, which runs eagerly at first and then as a replay.

    Each call does the work exactly once. A backward pass runs on the stream of its forward pass,
    so graphs that share one must share the `stream`.
    """

    def __init__(
        self,
        work: Callable[[], object],
        stream: "torch.cuda.Stream | None",
        warm_up: int = WARM_UP_CALLS,
    ) -> None:
        self._work, self._stream, self._eager_calls = work, stream, warm_up
        self._graph = self._result = None

    def __call__(self) -> object:
        if self._graph is None:
            if self._stream is None:
                return self._work()
            if self._eager_calls:
                self._eager_calls -= 1
                return self._warm_up()
            self._capture()
        self._graph.replay()
        return self._result

    def _warm_up(self) -> object:
        torch.cuda.synchronize()
        with torch.cuda.stream(self._stream):
            result = self._work()
        torch.cuda.synchronize()
        return result

    def _capture(self) -> None:
        graph = torch.cuda.CUDAGraph()
        # reduce-overhead frees cuBLAS's workspaces whenever it records. So the graph must have
        # one in its own pool, which nothing else goes on to use.
        torch.cuda.synchronize()
        torch._C._cuda_clearCublasWorkspaces()
        with torch.cuda.graph(graph, stream=self._stream):
            self._result = self._work()
        torch._C._cuda_clearCublasWorkspaces()
        self._graph = graph
