// What a kernel that is built for the host and the substitute know of each other.
#pragma once

struct dim3 { unsigned x, y, z; };
extern dim3 threadIdx, blockIdx, blockDim, gridDim;

namespace substitute {

struct Parameter {
    int size;
    char kind;         // As in NumPy's dtype.kind, of the value or of what it points to.
    int pointee_size;  // 0 for a value, and -1 for a pointer to anything but numbers.
};

// A module exports one for each kernel, under the name entry_<kernel>.
struct Entry {
    void (*call)(void** arguments);
    unsigned most_threads;
    int parameter_count;
    const Parameter* parameters;
};

struct Exchanged {
    unsigned long long value;  // What the source lane offered.
    unsigned ballot;           // The lanes that offered something other than 0.
};

void sync_block(int line);
Exchanged sync_warp(unsigned mask, unsigned long long offer, unsigned source_lane);

}  // namespace substitute
