// The GPUs and their properties, the text of errors, and the log of operations.

#include <unistd.h>

#include <algorithm>
#include <cstring>
#include <utility>

#include "substitute.h"

namespace substitute {

Machine substitute_machine = {size_t(16) << 30, 2, false, FORWARD, 0, 0};
std::recursive_mutex the_lock;

namespace {

constexpr int MULTIPROCESSORS = 132, MAJOR = 9, MINOR = 0;  // An H100.
constexpr int SHARED_BYTES = 48 << 10;

thread_local int current;
thread_local std::string last_reason;
std::string operations;

int visible_gpus() {
    const char* named = getenv("CUDA_VISIBLE_DEVICES");
    if (!named) return machine.gpus;
    return *named ? 1 + std::count(named, named + strlen(named), ',') : 0;
}

Error require_device(int device) {
    if (!visible_gpus()) return fail(NO_DEVICE, "no CUDA-capable device is detected");
    if (device < 0 || device >= visible_gpus()) return fail(INVALID_DEVICE, "invalid device");
    return SUCCESS;
}

// The beginning of cudaDeviceProp.
struct Properties {
    char name[256], identifiers[28];
    size_t memory, shared_bytes;
    int registers, warp;
    size_t pitch;
    int most_threads, block_limits[3], grid_limits[3];
    size_t constant_bytes;
    int major, minor;
    size_t texture_alignments[2];
    int multiprocessors;
    char rest[600];
};

}  // namespace

int open_device() {
    machine.opened |= 1u << current;
    return current;
}

Error fail(Error error, const std::string& why) {
    last_reason = why;
    return error;
}

void count(const std::string& operation, bool replayed) {
    if (!machine.counting) return;
    operations += operation + (replayed ? " replayed=1" : "");
    operations += gettid() == getpid() ? "\n" : " main_thread=0\n";
}

extern "C" {

// Gives the operations since the last call, one a line.
const char* substitute_take_operations() {
    LOCKED;
    thread_local std::string taken;
    taken = std::exchange(operations, "");
    return taken.c_str();
}

Error cudaGetDeviceCount(int* count) {
    *count = visible_gpus();
    return require_device(0);
}

Error cudaGetDevice(int* device) {
    *device = current;
    return require_device(0);
}

// Since CUDA 12 this makes a context, which takes memory on the GPU.
Error cudaSetDevice(int device) {
    LOCKED;
    TRY(require_device(device));
    current = device;
    open_device();
    return SUCCESS;
}

Error cudaDeviceGetAttribute(int* value, int attribute, int device) {
    switch (attribute) {
        case 1: *value = MOST_THREADS; break;
        case 8: *value = SHARED_BYTES; break;
        case 10: *value = WARP; break;
        case 16: *value = MULTIPROCESSORS; break;
        case 39: *value = 2 * MOST_THREADS; break;  // On a multiprocessor.
        case 75: *value = MAJOR; break;
        case 76: *value = MINOR; break;
        default: *value = 0;
    }
    return require_device(device);
}

Error cudaGetDeviceProperties(Properties* properties, int device) {
    *properties = {.name = "substitute", .memory = machine.memory, .shared_bytes = SHARED_BYTES,
                   .warp = WARP, .most_threads = MOST_THREADS, .major = MAJOR, .minor = MINOR,
                   .multiprocessors = MULTIPROCESSORS};
    return require_device(device);
}

Error cudaDeviceCanAccessPeer(int* can, int, int) { return *can = false, SUCCESS; }
Error cudaDriverGetVersion(int* version) { return *version = 13000, SUCCESS; }
Error cuCtxGetCurrent(void** context) { return *context = &machine, SUCCESS; }
Error cuCtxGetDevice(int* device) { return cudaGetDevice(device); }

// No error is sticky, so that tests can go on after one.
Error cudaGetLastError() { return SUCCESS; }
const char* cudaGetErrorString(Error) { return last_reason.c_str(); }
Error cuGetErrorString(Error, const char** text) { return *text = last_reason.c_str(), SUCCESS; }

Error cuGetErrorName(Error error, const char** name) {
    switch (error) {
        case INVALID_VALUE: *name = "CUDA_ERROR_INVALID_VALUE"; break;
        case INVALID_IMAGE: *name = "CUDA_ERROR_INVALID_IMAGE"; break;
        case INVALID_HANDLE: *name = "CUDA_ERROR_INVALID_HANDLE"; break;
        case ILLEGAL_ADDRESS: *name = "CUDA_ERROR_ILLEGAL_ADDRESS"; break;
        case LAUNCH_FAILED: *name = "CUDA_ERROR_LAUNCH_FAILED"; break;
        case NOT_SUPPORTED: *name = "CUDA_ERROR_NOT_SUPPORTED"; break;
        case CAPTURE_INVALIDATED: *name = "CUDA_ERROR_STREAM_CAPTURE_INVALIDATED"; break;
        case CAPTURE_IMPLICIT: *name = "CUDA_ERROR_STREAM_CAPTURE_IMPLICIT"; break;
        default: *name = "CUDA_ERROR_UNKNOWN";
    }
    return SUCCESS;
}

}  // extern "C"
}  // namespace substitute
