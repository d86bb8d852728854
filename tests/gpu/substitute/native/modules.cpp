// The driver's modules and launches. A module's image is the path of a shared library.

#include <dlfcn.h>
#include <link.h>
#include <unistd.h>

#include <array>
#include <cstring>

#include "substitute.h"

namespace substitute {

// Python builds a module here that a dry run has left unbuilt.
extern "C" {
void (*substitute_build)(const char* path);
}

struct Function {
    std::string path, name;
    void* library;
    const Entry* entry;
    size_t shared_bytes;
    // Only the toolkit's modules have this. It has the loader make this thread's shared memory.
    void (*touch_shared)();
};

namespace {

constexpr size_t MOST_ARGUMENT_BYTES = 4096;
constexpr char GUARD_BYTE = 0x5A;

int measure_shared(dl_phdr_info* library, size_t, void* given) {
    Function& function = *static_cast<Function*>(given);
    if (function.path != library->dlpi_name) return false;
    for (int k = 0; k < library->dlpi_phnum; ++k)
        if (const auto& segment = library->dlpi_phdr[k]; segment.p_type == PT_TLS)
            function.shared_bytes = segment.p_memsz;
    return true;
}

Error load(Function& function) {
    // Not under the lock: Python needs the GIL, whose holder may be waiting for the lock.
    if (access(function.path.c_str(), F_OK)) substitute_build(function.path.c_str());
    LOCKED;
    function.library = dlopen(function.path.c_str(), RTLD_NOW);
    if (!function.library) return fail(INVALID_IMAGE, dlerror());
    function.touch_shared = (void (*)())dlsym(function.library, "touch_shared");
    if (function.touch_shared) dl_iterate_phdr(measure_shared, &function);
    function.entry = (Entry*)dlsym(function.library, ("entry_" + function.name).c_str());
    return function.entry ? SUCCESS : fail(INVALID_IMAGE, "there is no kernel " + function.name);
}

// A launch with its own copy of the arguments, as a graph keeps it.
struct Launch {
    const Function* function;
    unsigned blocks, threads;
    std::vector<std::vector<char*>> arguments;  // In words, any of which may be an address.
    std::vector<char*> guards;                  // The ends of the arrays at those addresses.

    Error copy_arguments(void** given) {
        size_t total = 0;
        for (int k = 0; k < function->entry->parameter_count; ++k) {
            const size_t size = function->entry->parameters[k].size;
            auto& words = arguments.emplace_back((size + 7) / 8);
            memcpy(words.data(), given[k], size);
            total += size;
            for (const char* word : words)
                if (char* end = end_of_array(word)) guards.push_back(end);
        }
        if (total <= MOST_ARGUMENT_BYTES) return SUCCESS;
        return fail(INVALID_VALUE, function->name + " has more than 4 KB of arguments");
    }

    std::string run_threads() {
        Grid grid = {blocks, threads, FORWARD};
        if (function->touch_shared) {
            function->touch_shared();
            dlinfo(function->library, RTLD_DI_TLS_DATA, &grid.shared);
            grid.shared_bytes = function->shared_bytes, grid.order = Order(machine.order);
        }
        std::vector<void*> addresses;
        for (auto& words : arguments) addresses.push_back(words.data());
        return run_grid(*function->entry, addresses.data(), grid);
    }

    Error operator()() {
        if (machine.dry) return SUCCESS;
        for (const char* guard : guards)
            if (!is_on_device(guard))
                return fail(ILLEGAL_ADDRESS, function->name + " is given memory that was freed");
        // In a graph, a guard may by now be part of another array. So it gets its bytes back.
        std::vector<std::array<char, GUARD_BYTES>> before(guards.size());
        std::array<char, GUARD_BYTES> pattern;
        pattern.fill(GUARD_BYTE);
        for (size_t k = 0; k < guards.size(); ++k) memcpy(&before[k], guards[k], GUARD_BYTES);
        for (char* guard : guards) memcpy(guard, &pattern, GUARD_BYTES);
        const std::string fault = run_threads();
        bool overran = false;
        for (const char* guard : guards) overran |= memcmp(guard, &pattern, GUARD_BYTES) != 0;
        for (size_t k = 0; k < guards.size(); ++k) memcpy(guards[k], &before[k], GUARD_BYTES);
        if (overran) return fail(ILLEGAL_ADDRESS, function->name + " writes out of bounds");
        return fault.empty() ? SUCCESS : fail(LAUNCH_FAILED, "in " + function->name + ", " + fault);
    }
};

}  // namespace

extern "C" {

Error cuModuleLoadData(std::string** module, const char* path) {
    return *module = new std::string(path), SUCCESS;
}

Error cuModuleUnload(std::string* module) { return delete module, SUCCESS; }

Error cuModuleGetFunction(Function** function, std::string* module, const char* name) {
    return *function = new Function{*module, name}, SUCCESS;
}

Error cuLaunchKernel(Function* function, unsigned blocks, unsigned blocks_y, unsigned blocks_z,
                     unsigned threads, unsigned threads_y, unsigned threads_z,
                     unsigned dynamic_shared_bytes, Stream* stream, void** arguments, void**) {
    if (blocks_y != 1 || blocks_z != 1 || threads_y != 1 || threads_z != 1 || dynamic_shared_bytes)
        return fail(NOT_SUPPORTED, "the substitute has only 1-D grids and static shared memory");
    if (!function->entry && !machine.dry) TRY(load(*function));
    LOCKED;
    const std::string operation = "kind=launch name=" + function->name + " blocks=" +
                                  std::to_string(blocks) + " threads=" + std::to_string(threads);
    const unsigned most_threads = function->entry ? function->entry->most_threads : MOST_THREADS;
    if (!blocks || blocks >> 31 || !threads || threads > most_threads)
        return fail(INVALID_VALUE, "no such grid: " + operation);
    if (machine.dry) return submit(stream, {operation, [] { return SUCCESS; }});
    Launch launch = {function, blocks, threads};
    TRY(launch.copy_arguments(arguments));
    return submit(stream, {operation, std::move(launch)});
}

}  // extern "C"
}  // namespace substitute
