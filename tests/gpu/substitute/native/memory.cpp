// Allocations, copies and memsets. Device memory is the host's.

#include <sys/mman.h>

#include <cstring>
#include <map>

#include "substitute.h"

namespace substitute {
namespace {

enum Place { PAGEABLE, PINNED, DEVICE };  // As in cudaMemoryType.

struct Region {
    size_t size;
    Place place;
    int device;
};
using Regions = std::map<char*, Region>;

// These are never destroyed, since CuPy frees memory while the process exits.
Regions& allocations = *new Regions;
Regions& arrays = *new Regions;  // The parts that pools have given out, each with its guard.

Regions::value_type* find(Regions& regions, const void* address) {
    auto next = regions.upper_bound((char*)address);
    if (next == regions.begin()) return nullptr;
    auto& found = *--next;
    return address < found.first + found.second.size ? &found : nullptr;
}

Place place_of(const void* address) {
    const auto found = find(allocations, address);
    return found ? found->second.place : PAGEABLE;
}

void forget_arrays(char* start, size_t size) {
    if (const auto overlapping = find(arrays, start)) arrays.erase(overlapping->first);
    arrays.erase(arrays.lower_bound(start), arrays.lower_bound(start + size));
}

size_t free_bytes(int device) {
    size_t used = 0;
    for (const auto& [start, region] : allocations)
        if (region.place == DEVICE && region.device == device) used += region.size;
    return used < machine.memory ? machine.memory - used : 0;
}

Error allocate(void** address, size_t size, Place place) {
    LOCKED;
    TRY(refuse_if_unsafe_in_capture("allocating memory"));
    const int device = open_device();
    if (!size) return *address = nullptr, SUCCESS;
    if (place == DEVICE && size > free_bytes(device)) return fail(OUT_OF_MEMORY, "out of memory");
    // Pages that a dry run never touches cost nothing.
    const int flags = MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE;
    *address = mmap(nullptr, size, PROT_READ | PROT_WRITE, flags, -1, 0);
    if (*address == MAP_FAILED) return fail(OUT_OF_MEMORY, "out of memory");
    allocations[(char*)*address] = {size, place, device};
    return SUCCESS;
}

Error release(char* address) {
    LOCKED;
    if (!address) return open_device(), SUCCESS;  // The usual way to make a context.
    TRY(refuse_if_unsafe_in_capture("freeing memory"));
    const auto found = allocations.find(address);
    if (found == allocations.end()) return fail(INVALID_VALUE, "this was not allocated");
    finish_all_streams();
    forget_arrays(address, found->second.size);
    munmap(address, found->second.size);
    allocations.erase(found);
    return SUCCESS;
}

Error require_inside(const void* start, size_t size) {
    const char* end = end_of_array(start);
    const bool overruns = end && (const char*)start + size > end;
    return overruns ? fail(INVALID_VALUE, "a copy or memset goes out of bounds") : SUCCESS;
}

Error require_allocated(const void* address) {
    return is_on_device(address) ? SUCCESS : fail(ILLEGAL_ADDRESS, "the memory has been freed");
}

}  // namespace

bool is_on_device(const void* address) { return place_of(address) == DEVICE; }

char* end_of_array(const void* address) {
    const auto found = find(arrays, address);
    return found ? found->first + found->second.size - GUARD_BYTES : nullptr;
}

extern "C" {

// A pool has given out `size` bytes, and a guard after them. As floats they now read as NaN.
void substitute_new_array(char* start, size_t size) {
    LOCKED;
    forget_arrays(start, size + GUARD_BYTES);
    arrays[start] = {size + GUARD_BYTES};
    if (!machine.dry) memset(start, 0xFF, size);
}

Error cudaMalloc(void** address, size_t size) { return allocate(address, size, DEVICE); }
Error cudaHostAlloc(void** address, size_t size, int) { return allocate(address, size, PINNED); }
Error cudaFree(char* address) { return release(address); }
Error cudaFreeHost(char* address) { return release(address); }

Error cudaMemGetInfo(size_t* free, size_t* total) {
    LOCKED;
    *free = free_bytes(open_device()), *total = machine.memory;
    return SUCCESS;
}

struct PointerAttributes {
    int place, device;
    void *on_device, *on_host;
};

Error cudaPointerGetAttributes(PointerAttributes* attributes, void* address) {
    LOCKED;
    const auto found = find(allocations, address);
    *attributes = {place_of(address), found ? found->second.device : -2, address, address};
    return SUCCESS;
}

Error cudaMemcpyAsync(void* to, const void* from, size_t size, int, Stream* stream) {
    LOCKED;
    TRY(require_inside(to, size));
    TRY(require_inside(from, size));
    const bool writes = is_on_device(to), reads = is_on_device(from);
    const std::string kind = !writes ? "download" : reads ? "copy" : "upload";
    const auto copy = [=] {
        if (writes) TRY(require_allocated(to));
        if (reads) TRY(require_allocated(from));
        if (!machine.dry || !reads) memmove(to, from, size);
        else if (!writes) memset(to, 0, size);
        return SUCCESS;
    };
    const bool in_background = place_of(from) == PINNED || place_of(to) == PINNED;
    return submit(stream, {"kind=" + kind + " bytes=" + std::to_string(size), copy}, in_background);
}

Error cudaMemcpy(void* to, const void* from, size_t size, int direction) {
    LOCKED;
    TRY(refuse_if_capturing_here("a synchronous copy"));
    TRY(cudaMemcpyAsync(to, from, size, direction, nullptr));
    return wait_for(nullptr, "cudaMemcpy");
}

Error cudaMemcpyPeerAsync(void* to, int, const void* from, int, size_t size, Stream* stream) {
    return cudaMemcpyAsync(to, from, size, 0, stream);
}

Error cudaMemcpyPeer(void* to, int, const void* from, int, size_t size) {
    return cudaMemcpy(to, from, size, 0);
}

Error cudaMemsetAsync(void* start, int byte, size_t size, Stream* stream) {
    LOCKED;
    TRY(require_inside(start, size));
    const auto fill = [=] {
        TRY(require_allocated(start));
        if (!machine.dry) memset(start, byte, size);
        return SUCCESS;
    };
    return submit(stream, {"kind=memset bytes=" + std::to_string(size), fill});
}

Error cudaMemset(void* start, int byte, size_t size) {
    return cudaMemsetAsync(start, byte, size, nullptr);
}

}  // extern "C"
}  // namespace substitute
