"""What the toolkit remembers of CUDA's libraries, and NVRTC's verdict on a source."""

from tests.gpu.substitute.building import kernel_names
from toolkit.backend.cuda import launching, printing, registry, runtime
from toolkit.ops.gpu import attention, windows


def forget_kernels():
    registry._PASSED.clear()
    compiled = launching.kernels_of, printing.activation_kernels, attention._tiled, windows._kernels
    for cached in (*compiled, runtime._try_libraries):
        cached.cache_clear()


def compile_for_a_gpu(source):
    """To machine code, with the real NVRTC and CuPy's own flags."""
    from cupy_backends.cuda.libs import nvrtc

    program = nvrtc.createProgram(source, "kernel.cu", [], [])
    try:
        nvrtc.compileProgram(program, ["--std=c++17", "-ftz=true", "-arch=sm_90"])
    except nvrtc.NVRTCError:
        raise AssertionError(nvrtc.getProgramLog(program)) from None
    code = nvrtc.getCUBIN(program)
    nvrtc.destroyProgram(program)
    for name in kernel_names(source):
        assert f".text.{name}\0".encode() in code
