"""The `backend` section of the config."""

from dataclasses import dataclass
from typing import Annotated, Literal

from toolkit.backend.threads import MAX_THREADS
from toolkit.errors import UserError
from toolkit.settings import Count, Natural, Range

Threads = Annotated[
    int, Range(f"a whole number from 1 to {MAX_THREADS}", lambda x: 1 <= x <= MAX_THREADS)
]


GPU_KEYS = ("device", "tf32", "graph")
"""The settings that only backend=cupy has."""


@dataclass(frozen=True)
class BackendSettings:
    """Where a run computes, and in which precision. conf/backend/ says what each key means."""

    name: Literal["numpy", "cupy"] = "numpy"
    dtype: Literal["float32", "float64"] = "float32"
    threads: Threads | None = None
    """Resolving a run replaces None by a number. To a `Backend`, None means one thread."""
    fused: bool = True
    device: Natural = 0
    tf32: bool = False
    matmul: Literal["float32", "bfloat16"] = "float32"
    graph: bool = False
    ranks: Count = 1
    """The number of MPI processes that train the run. mpiexec decides it, and this records it."""

    def __post_init__(self) -> None:
        if self.matmul == "bfloat16" and (self.tf32 or self.dtype == "float64"):
            other = "backend.tf32=true" if self.tf32 else "backend.dtype=float64"
            raise UserError(f"bfloat16 does not go with {other}. Choose one of them.", "matmul")
