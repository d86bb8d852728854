// Enough of CUDA to run a kernel's own source on the host.
//
// With `real_threads`, each thread of a block is a thread of the system. Otherwise each has a stack
// of its own and they take turns from barrier to barrier, which is quick enough for whole runs.

#include <math.h>
#include <pthread.h>
#include <setjmp.h>
#include <stdlib.h>
#include <string.h>
#include <ucontext.h>

#include <utility>

#define __global__
#define __device__
#define __shared__ static

struct Index { unsigned x; };
static thread_local Index threadIdx, blockIdx;
static Index blockDim, gridDim;

static double __longlong_as_double(long long bits) {
    double value;
    memcpy(&value, &bits, sizeof value);
    return value;
}

namespace shim {
namespace {

const unsigned MOST_THREADS = 256, STACK_BYTES = 1 << 16;
void (*body)();
const long long* arguments;
bool real_threads;
pthread_barrier_t barrier;
jmp_buf scheduler, turns[MOST_THREADS];
bool started[MOST_THREADS], finished[MOST_THREADS];

void pause() {
    if (!_setjmp(turns[threadIdx.x])) _longjmp(scheduler, 1);
}

void live() {
    for (;;) {
        body();
        finished[threadIdx.x] = true;
        pause();
    }
}

void give_turn(unsigned thread) {
    threadIdx.x = thread;
    if (_setjmp(scheduler)) return;
    if (started[thread]) _longjmp(turns[thread], 1);
    started[thread] = true;
    ucontext_t first;
    getcontext(&first);
    first.uc_stack.ss_sp = malloc(STACK_BYTES), first.uc_stack.ss_size = STACK_BYTES;
    makecontext(&first, live, 0);
    setcontext(&first);
}

// False if some threads of a block left while others waited at a barrier.
bool in_turns() {
    for (blockIdx.x = 0; blockIdx.x < gridDim.x; ++blockIdx.x) {
        memset(finished, 0, sizeof finished);
        for (unsigned left = 0; left < blockDim.x;) {
            for (unsigned thread = 0; thread < blockDim.x; ++thread) {
                give_turn(thread);
                left += finished[thread];
            }
            if (left && left < blockDim.x) return memset(started, 0, sizeof started), false;
        }
    }
    return true;
}

void* one_thread(void* number) {
    threadIdx.x = (size_t)number;
    for (blockIdx.x = 0; blockIdx.x < gridDim.x; ++blockIdx.x) {
        body();
        pthread_barrier_wait(&barrier);
    }
    return nullptr;
}

bool at_once() {
    pthread_t threads[MOST_THREADS];
    pthread_barrier_init(&barrier, nullptr, blockDim.x);
    for (size_t k = 0; k < blockDim.x; ++k) pthread_create(threads + k, nullptr, one_thread, (void*)k);
    for (size_t k = 0; k < blockDim.x; ++k) pthread_join(threads[k], nullptr);
    return !pthread_barrier_destroy(&barrier);
}

// Every argument has 64 bits.
template <typename T>
T argument(size_t place) {
    static_assert(sizeof(T) == sizeof(long long));
    T value;
    memcpy(&value, arguments + place, sizeof value);
    return value;
}

template <typename... T, size_t... places>
void call(void (*kernel)(T...), std::index_sequence<places...>) { kernel(argument<T>(places)...); }

template <typename... T>
void call(void (*kernel)(T...)) { call(kernel, std::index_sequence_for<T...>()); }

// NumPy's letter for each type, in upper case for a pointer. Q is an unsigned number.
char letter(double) { return 'd'; }
char letter(long long) { return 'l'; }
char letter(unsigned long long) { return 'Q'; }
char letter(const float*) { return 'F'; }
char letter(const double*) { return 'D'; }
char letter(const long long*) { return 'L'; }
char letter(const int*) { return 'I'; }

template <typename... T>
void spell(void (*)(T...), char* letters) { ((*letters++ = letter(T())), ...); }

}  // namespace
}  // namespace shim

static void __syncthreads() {
    if (shim::real_threads) pthread_barrier_wait(&shim::barrier);
    else shim::pause();
}

#define EXPORT(kernel) \
    extern "C" void spell_##kernel(char* letters) { shim::spell(kernel, letters); } \
    extern "C" int launch_##kernel(int blocks, int threads, const long long* given, int at_once) { \
        gridDim.x = blocks, blockDim.x = threads; \
        shim::body = [] { shim::call(kernel); }; \
        shim::arguments = given, shim::real_threads = at_once; \
        return at_once ? shim::at_once() : shim::in_turns(); \
    }
