"""The registry of CUDA kernels, each of which replaces plain code once it passes a self-check."""

import contextvars
import functools
import inspect
import warnings
from collections.abc import Callable, Hashable, Iterable, Sequence
from typing import Any, NamedTuple, ParamSpec, TypeAlias, TypeVar

import numpy as np

from toolkit.backend import random
from toolkit.backend.arrays import Array, namespace, to_host, waiting
from toolkit.backend.cuda.runtime import current_precision, is_out_of_memory, multiplying
from toolkit.backend.device import active_backend
from toolkit.errors import KernelWarning

P = ParamSpec("P")
T = TypeVar("T")

Draw: TypeAlias = Callable[..., Array]
"""`draw(2, 3)` gives a NumPy array of normal values with that shape, in the precision at hand."""

Samples: TypeAlias = Callable[..., Iterable[Sequence[Any]]]
"""Makes the argument lists of a self-check, from a `Draw` and the variant's values."""

_TOLERANCES = {"float32": 5e-5, "float64": 1e-11}
# For rounded factors, as a share of a result's largest element.
_ROUNDED_TOLERANCES = {"tf32": 3e-3, "bfloat16": 3e-2}


def _no_variants(*args: Any, **kwargs: Any) -> tuple[Hashable, ...]:
    return ()


class CudaKernel(NamedTuple):
    """A function's `plain` definition, its `fast` CUDA form, and the samples to compare them on.

    Both forms return an array, or a value and a closure for its gradient. `variant` gives those of
    a call's arguments that are compiled into the kernel. Each variant has a self-check of its own.
    A kernel that `has_tensor_cores` is also checked for each matmul precision, since its code
    differs between them.
    """

    plain: Callable[..., Any]
    fast: Callable[..., Any]
    samples: Samples
    variant: Callable[..., tuple[Hashable, ...]]
    has_tensor_cores: bool

    def agrees(self, dtype: Any, xp: Any, *variant: Hashable) -> bool:
        """Say whether the GPU gives the plain code's values and gradients on every sample."""

        def draw(*shape: int) -> Array:
            return random.normal(random.key(0, "sample", *shape), shape).astype(dtype)

        tolerance = _TOLERANCES[np.dtype(dtype).name]
        share = _ROUNDED_TOLERANCES.get(current_precision(), 0)
        for args in self.samples(draw, *variant):
            moved = [xp.asarray(x) if isinstance(x, np.ndarray) else x for x in args]
            if (outcome := self.fast(*moved)) is None:
                continue  # This variant is left to the plain code.
            found = _results(lambda *_, made=outcome: made, moved, lambda *x: xp.asarray(draw(*x)))
            # An empty context has no backend, so all of the plain code is NumPy's.
            expected = contextvars.Context().run(_results, self.plain, args, draw)
            for place, reference in expected.items():
                ours = found[place]
                if (ours.shape, ours.dtype) != (reference.shape, reference.dtype):
                    return False
                if not np.allclose(
                    ours, reference, tolerance, tolerance + share * abs(reference).max()
                ):
                    return False
        return True


CUDA_KERNELS: dict[str, CudaKernel] = {}
_PASSED: dict[Hashable, bool] = {}


def by_cuda_kernel(name: str, args: Sequence[Any], kwargs: dict[str, Any]) -> Any:
    """Call a function's CUDA form, if it has one that suits the call. Otherwise give None."""
    if type(x := args[0]) is np.ndarray or name not in CUDA_KERNELS or not _suit_a_kernel(args):
        return None
    kernel = CUDA_KERNELS[name]
    variant = kernel.variant(*args, **kwargs)
    precision = current_precision() if kernel.has_tensor_cores else "float32"

    def agrees() -> bool:
        with multiplying(precision):
            return kernel.agrees(x.dtype, namespace(x), *variant)

    if passes_self_check(name, x, agrees, (variant, precision)):
        return kernel.fast(*args, **kwargs)
    return None


def has_cuda_kernel(plain: Callable[P, T]) -> Callable[P, T]:
    """Let the function's `cuda_kernel` take its place on the GPU of a fused backend."""

    @functools.wraps(plain)
    def call(*args: Any, **kwargs: Any) -> Any:
        found = by_cuda_kernel(plain.__name__, args, kwargs)
        return plain(*args, **kwargs) if found is None else found

    return call


def cuda_kernel(
    of: Callable[..., Any],
    samples: Samples,
    variant: Callable[..., tuple[Hashable, ...]] = _no_variants,
    has_tensor_cores: bool = False,
) -> Callable[[Callable[P, T]], Callable[P, T]]:
    """Register the CUDA form of `of`. It returns None to leave a call to the plain code.

    `of` is a function with `has_cuda_kernel`, or a composite op.
    """

    def register(fast: Callable[P, T]) -> Callable[P, T]:
        plain = getattr(of, "differentiated", None) or inspect.unwrap(of)
        CUDA_KERNELS[of.__name__] = CudaKernel(plain, fast, samples, variant, has_tensor_cores)
        return fast

    return register


def passes_self_check(
    name: str, like: Array, agrees: Callable[[], bool], version: Hashable = None
) -> bool:
    """Run the self-check `agrees`, once for each GPU and precision, and warn if it fails."""
    key = name, version, like.dtype, like.data.device_id
    if key not in _PASSED:
        fault = fault_in(agrees)
        _PASSED[key] = not fault
        if fault:
            warnings.warn(
                f"the {like.dtype} kernel for {name} {fault}. The plain code takes its place, and "
                "is slower. Please report this, with the output of toolkit doctor.",
                KernelWarning,
                stacklevel=2,
            )
    return _PASSED[key]


def fault_in(agrees: Callable[[], bool]) -> str:
    """Run a self-check, and describe its failure. The text is empty if it passes."""
    try:
        with multiplying("float32"), waiting(True):
            return "" if agrees() else "disagrees with the plain code on this GPU"
    except Exception as error:  # The compiler and the driver have many kinds.
        if isinstance(error, MemoryError) or is_out_of_memory(error):
            raise
        return f"fails on this GPU ({' '.join(str(error).split())[:300]})"


def _suit_a_kernel(args: Sequence[Any]) -> bool:
    """Say whether a fused backend is active, and all arrays are ones that a kernel can take."""
    x, backend = args[0], active_backend()
    if not (backend and backend.fused and namespace(x) is not np and x.dtype.char in "fd"):
        return False
    kind, dtype = type(x), x.dtype
    for each in args:
        if type(each) is kind:
            if not each.size or (
                each.dtype != dtype and each.dtype.kind != "i" and each.dtype != np.uint64
            ):
                return False
        elif isinstance(each, np.ndarray):
            return False
    return True


def _results(form: Callable[..., Any], args: Sequence[Any], draw: Draw) -> dict[int, Array]:
    """Return one form's results on the host: the value at −1, gradients by argument position."""
    if not isinstance(outcome := form(*args), tuple):
        return {-1: to_host(outcome)}
    y, backward = outcome
    pairs = enumerate(zip(args, backward(draw(1, *y.shape)[0]), strict=False))
    found = {k: x(None) if callable(x) else x for k, (arg, x) in pairs if arg is not None}
    return {k: to_host(x) for k, x in {-1: y, **found}.items() if x is not None}
