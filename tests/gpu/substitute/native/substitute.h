// What the parts of the substitute share.
#pragma once

#include <cstddef>
#include <functional>
#include <mutex>
#include <string>
#include <vector>

#include "kernel_interface.h"

namespace substitute {

// The runtime and the driver give these the same numbers.
enum Error {
    SUCCESS = 0,
    INVALID_VALUE = 1,
    OUT_OF_MEMORY = 2,
    NO_DEVICE = 100,
    INVALID_DEVICE = 101,
    INVALID_IMAGE = 200,
    INVALID_HANDLE = 400,
    ILLEGAL_STATE = 401,
    ILLEGAL_ADDRESS = 700,
    LAUNCH_FAILED = 719,
    NOT_SUPPORTED = 801,
    CAPTURE_UNSUPPORTED = 900,
    CAPTURE_INVALIDATED = 901,
    CAPTURE_ISOLATION = 905,
    CAPTURE_IMPLICIT = 906,
    CAPTURED_EVENT = 907,
    CAPTURE_WRONG_THREAD = 908,
};

constexpr unsigned MOST_THREADS = 1024, WARP = 32;

enum Order { FORWARD, BACKWARD, SHUFFLED };

// Python reads and writes this, as `Machine` in machine.py.
struct Machine {
    size_t memory;
    int gpus, dry, order, counting;
    unsigned opened;  // A bit for each GPU that has a context.
};
extern "C" Machine substitute_machine;
inline Machine& machine = substitute_machine;

// Each call from outside holds this, so the devices do one thing at a time.
extern std::recursive_mutex the_lock;
#define LOCKED const std::lock_guard held(substitute::the_lock)

#define TRY(call) \
    if (const substitute::Error error = (call)) return error

// devices.cpp
int open_device();  // Gives the thread's current GPU, which has a context from now on.
Error fail(Error error, const std::string& why);
void count(const std::string& operation, bool replayed = false);

// streams.cpp
struct Work {
    std::string operation;  // Words of the form field=value, for `Operation` in machine.py.
    std::function<Error()> run;
};
struct Stream;
Error submit(Stream* stream, Work work, bool in_background = false);
Error wait_for(Stream* stream, const std::string& name);
Error refuse_if_unsafe_in_capture(const std::string& name);
Error refuse_if_capturing_here(const std::string& name);
void finish_all_streams();

// memory.cpp
bool is_on_device(const void* address);
char* end_of_array(const void* address);  // Null unless a pool gave out the address.
constexpr size_t GUARD_BYTES = 64;

// threads.cpp
struct Grid {
    unsigned blocks, threads;
    Order order;
    char* shared;
    size_t shared_bytes;
};
std::string run_grid(const Entry& entry, void** arguments, const Grid& grid);  // Gives a fault.

}  // namespace substitute
