"""The substitute finds planted faults, and refuses what CUDA refuses."""

import ctypes
import threading

import numpy as np
import pytest

from tests.gpu import substitute

SOURCE = r"""
#define KERNEL extern "C" __global__ void
struct Terms { double values[500]; double* sum; };
__device__ unsigned launches;

KERNEL fill(double* out, double value) { out[threadIdx.x] = value; }
KERNEL count(double* out) { *out = atomicInc(&launches, 1000); }

KERNEL __launch_bounds__(1) add(Terms terms) {
    *terms.sum = 0;
    for (double value : terms.values) *terms.sum += value;
}

template <typename T>
__device__ T warp_sum(T value) {
    for (int flipped = 16; flipped; flipped /= 2) value += __shfl_xor_sync(~0u, value, flipped);
    return value;
}

// The last warp returns, and the others wait at the barrier while the first still shuffles.
KERNEL sum(double* out, long long with_barrier) {
    __shared__ alignas(16) double parts[32];
    if (threadIdx.x >= 992) return;
    const double part = warp_sum<long long>(threadIdx.x);
    if (threadIdx.x % 32 == 0) parts[threadIdx.x / 32] = part;
    if (with_barrier) __syncthreads();
    if (threadIdx.x < 32) {
        out[0] = warp_sum(threadIdx.x < 31 ? parts[threadIdx.x] : 0);
        out[1] = __ballot_sync(~0u, threadIdx.x % 8 == 1);
        out[2] = __shfl_sync(~0u, float(threadIdx.x), 7);
    }
    if (with_barrier) __syncthreads();
}

KERNEL split_warp() {
    if (threadIdx.x % 2) __syncwarp();
    else __syncthreads();
}

KERNEL split_block() {
    if (threadIdx.x < 32) __syncthreads();
    else __syncthreads();
}
"""
FLOAT32, FLOAT64, BFLOAT16 = 0, 1, 14
COMPUTE_32F, COMPUTE_64F, COMPUTE_TF32 = 68, 70, 77


@pytest.fixture
def cupy(substitute):
    return substitute.install()


@pytest.fixture
def launch(cupy):
    return lambda name, threads, *args: cupy.RawKernel(SOURCE, name)((1,), (threads,), args)


@pytest.fixture
def stream(cupy):
    with cupy.cuda.Stream() as stream:
        yield stream


@pytest.fixture
def gemm(cupy, stream):
    """cuBLAS's product of a stack of 2 by 2 matrices and one other, called through ctypes."""
    from cuda import pathfinder

    library = ctypes.CDLL(pathfinder.load_nvidia_dynamic_lib("cublas").abs_path)
    handle, address, stride = ctypes.c_void_p(), ctypes.c_void_p, ctypes.c_longlong
    assert library.cublasCreate_v2(ctypes.byref(handle)) == 0
    assert library.cublasSetStream_v2(handle, address(stream.ptr)) == 0

    def gemm(a, b, c, kind=FLOAT32, compute=COMPUTE_32F, beta=0, leading=2):
        real = ctypes.c_double if kind == FLOAT64 else ctypes.c_float
        return library.cublasGemmStridedBatchedEx(
            *(handle, 0, 0, 2, 2, 2, ctypes.byref(real(1))),
            *(address(b.data.ptr), kind, leading, stride(0)),
            *(address(a.data.ptr), kind, 2, stride(4), ctypes.byref(real(beta))),
            *(address(c.data.ptr), int(kind == FLOAT64), 2, stride(4), len(c), compute, -1),
        )

    return gemm


@pytest.mark.parametrize("order", ["forward", "backward", "shuffled"])
def test_warps_and_blocks_meet_at_their_barriers(cupy, launch, order):
    with substitute.settings(order=order):
        launch("sum", 1024, out := cupy.empty(3), 1)
    assert out.tolist() == [sum(range(992)), 0x02020202, 7]


def test_a_missing_barrier_reads_nan_from_shared_memory(cupy, launch):
    for with_barrier in (1, 0):
        launch("sum", 1024, out := cupy.empty(3), with_barrier)
    assert np.isnan(out[0].item())


@pytest.mark.parametrize("name", ["split_warp", "split_block"])
def test_a_deadlock_is_an_error(launch, name):
    with pytest.raises(RuntimeError, match=f"in {name}, threads deadlock"):
        launch(name, 64)


@pytest.mark.parametrize("size", [5, 64])
def test_new_memory_is_nan_and_a_write_past_its_end_is_an_error(cupy, launch, size):
    launch("fill", size, cupy.empty(size), 1.0)
    assert np.isnan(cupy.empty(size).get()).all()
    with pytest.raises(RuntimeError, match="fill writes out of bounds"):
        launch("fill", size + 1, cupy.empty(size), 1.0)


def test_an_argument_must_have_the_type_of_its_parameter(cupy, launch):
    x = cupy.empty(4)
    for args, fault in [
        ((x,), "takes 2 arguments"),
        ((x, 1), "8 bytes of int64"),
        ((x, np.float32(1)), "4 bytes of float32"),
        ((x[::2], 1.0), "strided"),
        ((x.view(np.int64), 1.0), "an array of int64"),
    ]:
        with pytest.raises(TypeError, match=fault):
            launch("fill", 1, *args)


def test_a_global_variable_outlives_a_launch(cupy, launch):
    counts = cupy.empty(2)
    launch("count", 1, counts[:1])
    launch("count", 1, counts[1:])
    assert counts[1] == counts[0] + 1


def test_a_replay_uses_the_arguments_of_the_capture(cupy, launch, stream, gemm):
    total, copy, square = cupy.zeros(1), cupy.zeros(1), cupy.ones((1, 2, 2))
    terms = np.array([(1, total.data.ptr)], [("values", float, 500), ("sum", np.uint64)])
    product = cupy.zeros_like(square)
    with substitute.counting() as captured:
        stream.begin_capture()
        launch("add", 1, terms)
        copy.data.copy_from_device_async(total.data, 8)
        assert gemm(square, square, product, FLOAT64, COMPUTE_64F, beta=1) == 0
        graph = stream.end_capture()
    assert (captured, total.item(), product.any().item()) == ([], 0, False)
    terms["values"] = 2
    graph.upload()
    with substitute.counting() as done:
        graph.launch()
    graph.launch()
    assert (copy.item(), product[0, 0, 0].item()) == (500, 4)
    assert [(x.kind, x.replayed) for x in done] == [
        ("graph_launch", False),
        *((kind, True) for kind in ("launch", "copy", "product")),
    ]


def test_a_graph_must_not_outlive_its_memory(cupy, launch, stream):
    pool = cupy.cuda.MemoryPool()
    with cupy.cuda.using_allocator(pool.malloc):
        stream.begin_capture()
        launch("fill", 1, cupy.empty(1), 1.0)
        graph = stream.end_capture()
    graph.launch()
    pool.free_all_blocks()
    with pytest.raises(RuntimeError, match="fill is given memory that was freed"):
        graph.launch()


@pytest.mark.parametrize(
    ("call", "error"),
    [
        ("runtime.streamSynchronize(stream.ptr)", "StreamCaptureUnsupported"),
        ("runtime.deviceSynchronize()", "StreamCaptureUnsupported"),
        ("runtime.malloc(8)", "StreamCaptureUnsupported"),
        ("cupy.cuda.thrust.sort(x.dtype, x.data.ptr, 0, x.shape)", "StreamCaptureUnsupported"),
        ("stream.record().synchronize()", "CapturedEvent"),
        ("runtime.memcpy(x.data.ptr, x.data.ptr, 8, 3)", "StreamCaptureImplicit"),
        ("runtime.memsetAsync(x.data.ptr, 0, 8, 0)", "StreamCaptureImplicit"),
    ],
)
def test_what_cuda_refuses_during_capture_invalidates_it(cupy, stream, call, error):
    runtime = cupy.cuda.runtime
    names = {"cupy": cupy, "runtime": runtime, "stream": stream, "x": cupy.ones(2)}
    stream.begin_capture(runtime.streamCaptureModeGlobal)
    with pytest.raises(RuntimeError, match=f"cudaError{error}"):
        eval(call, names)
    with pytest.raises(RuntimeError, match="cudaErrorStreamCaptureInvalidated"):
        stream.end_capture()
    assert not stream.is_capturing()


def test_a_query_invalidates_the_capture_too(stream):
    stream.begin_capture()
    assert not stream.done  # CuPy takes any error for "not yet".
    with pytest.raises(RuntimeError, match="cudaErrorStreamCaptureInvalidated"):
        stream.end_capture()


def test_cupy_itself_refuses_its_products_and_transfers_during_capture(cupy, stream):
    x = cupy.ones((2, 2))
    stream.begin_capture()
    for refused in (lambda: x @ x, x.get, lambda: cupy.asarray([1, 2])):
        with pytest.raises(RuntimeError, match="captur"):
            refused()
    stream.end_capture()


def test_products_round_their_factors_as_the_types_say(cupy, gemm):
    a = cupy.asarray(np.arange(1, 13, dtype=np.float32).reshape(3, 2, 2))
    b, c = cupy.eye(2, dtype=np.float32) * (1 + 2**-12), cupy.empty_like(a)
    halves = [x.view(np.uint16)[..., 1::2].copy() for x in (a, b)]
    for factors, options, expected in [
        ((a, b), {}, a @ b),
        ((a, b), {"compute": COMPUTE_TF32}, a),
        (halves, {"kind": BFLOAT16}, a),
    ]:
        c.fill(np.nan)
        assert gemm(*factors, c, **options) == 0
        assert c.tolist() == expected.tolist()
    assert gemm(a, b, c, leading=1) == 7  # CUBLAS_STATUS_INVALID_VALUE.


def test_a_copy_from_pinned_memory_is_not_there_until_it_is_waited_for(cupy):
    pinned = np.frombuffer(cupy.cuda.alloc_pinned_memory(8), float, 1)
    pinned[:], x, stream = 3, cupy.zeros(1), cupy.cuda.Stream(non_blocking=True)
    x.set(pinned, stream)
    assert x.item() == 0
    stream.synchronize()
    assert x.item() == 3


def test_a_dry_run_counts_without_building_or_running(cupy):
    kernel = cupy.RawKernel(SOURCE + "// Another module.", "fill")
    broken, x = cupy.RawKernel("not C++", "broken"), cupy.zeros(3)
    with substitute.dry(), substitute.counting() as done:
        kernel((1,), (3,), (x, 1.0))
        broken((7,), (64,), ())
        cupy.empty((9000, 8000), np.float32) @ cupy.empty((8000, 7000), np.float32)
    assert done[1:] == [
        substitute.Operation("launch", "broken", blocks=7, threads=64),
        substitute.Operation(
            "product", m=7000, n=9000, k=8000, batch=1, input_type="float32", compute_type="32F"
        ),
    ]
    assert x.tolist() == [0, 0, 0]
    kernel((1,), (3,), (x, 1.0))
    assert x.tolist() == [1, 1, 1]


def test_each_thread_starts_on_the_first_gpu_and_is_told_from_the_main_one(cupy):
    with substitute.opened_gpus() as opened, substitute.counting() as done:
        (thread := threading.Thread(target=cupy.zeros, args=[3])).start()
        thread.join()
    assert (opened, [(x.kind, x.main_thread) for x in done]) == ({0}, [("memset", False)])


def test_a_gpu_runs_out_of_memory(cupy):
    with substitute.settings(memory=1 << 20), pytest.raises(cupy.cuda.memory.OutOfMemoryError):
        cupy.cuda.MemoryPool().malloc(1 << 20)
