"""Where arrays live and how fast code reaches them: devices, threads, memory, fused kernels."""

from toolkit.backend.arrays import Array, FlatBuffer, namespace, to_host
from toolkit.backend.device import Backend, active_backend

__all__ = ["Array", "Backend", "FlatBuffer", "active_backend", "namespace", "to_host"]
