// The threads of a grid, run one at a time, each until it returns or must wait at a barrier.
//
// A fiber is a stack that runs thread after thread in a plain loop. A thread that must wait keeps
// its fiber, and a fresh one goes on with the loop. So a kernel without barriers needs only one.

#include <sys/mman.h>

#include <algorithm>
#include <cstring>
#include <numeric>
#include <random>

#include "substitute.h"

dim3 threadIdx, blockIdx, blockDim, gridDim;

// Saves the registers that a call must keep, and goes on where another stack did the same.
extern "C" void switch_stack(void** saved, void* other);
asm(R"(
    .pushsection .text
    .hidden switch_stack
    .globl switch_stack
switch_stack:
    push %rbp; push %rbx; push %r12; push %r13; push %r14; push %r15
    mov %rsp, (%rdi)
    mov %rsi, %rsp
    pop %r15; pop %r14; pop %r13; pop %r12; pop %rbx; pop %rbp
    ret
    .popsection
)");

namespace substitute {
namespace {

constexpr size_t STACK_BYTES = 256 << 10, PAGE = 4096, CACHE_LINE = 64;

struct Thread {
    void* stack;
    unsigned mask, source_lane;
    unsigned long long offer;
    Exchanged received;
};

struct Warp { unsigned alive, waiting; };  // A bit for each lane.

const Entry* kernel;
void** arguments;
Order order;
std::minstd_rand shuffler;
void* launcher;
std::string fault;

Thread threads[MOST_THREADS];
Warp warps[MOST_THREADS / WARP];
unsigned alive, fibers;
int barrier_line;
// The last of `ready` runs first, so that one warp gets as far ahead of the others as it may.
std::vector<unsigned> unstarted, ready, at_barrier;

// Put the numbers from `first` on in the order in which they are to be taken from the back.
void arrange(std::vector<unsigned>& numbers, size_t first = 0) {
    const auto begin = numbers.begin() + first, end = numbers.end();
    if (order == SHUFFLED) return std::shuffle(begin, end, shuffler);
    if (std::is_sorted(begin, end)) {
        if (order == FORWARD) std::reverse(begin, end);
    } else if (order == FORWARD) std::sort(begin, end, std::greater());
    else std::sort(begin, end);
}

void run_fiber();

void* new_fiber() {
    static char* stacks[MOST_THREADS];
    char*& stack = stacks[fibers++];
    if (!stack) {
        const int flags = MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE;
        stack = (char*)mmap(nullptr, STACK_BYTES, PROT_READ | PROT_WRITE, flags, -1, 0);
        mprotect(stack, PAGE, PROT_NONE);
    }
    // Tops that were equally aligned would all compete for one set of the cache.
    void** top = (void**)(stack + STACK_BYTES - fibers % 64 * CACHE_LINE);
    top[-2] = (void*)run_fiber;
    return top - 2 - 6;  // As switch_stack leaves it: six registers, then where to return.
}

// Leave the current fiber for the next thread that can run, or for the launcher if none can.
void yield(void** saved) {
    if (!fault.empty()) return switch_stack(saved, launcher);
    if (ready.empty()) return switch_stack(saved, unstarted.empty() ? launcher : new_fiber());
    const unsigned next = ready.back();
    ready.pop_back();
    if (next == threadIdx.x) return;
    threadIdx.x = next;
    switch_stack(saved, threads[next].stack);
}

// As on a GPU, no barrier waits for a thread that has returned.
void release_block() {
    if (at_barrier.size() < alive) return;
    ready.swap(at_barrier);
    arrange(ready);
}

void release_lanes(unsigned number, unsigned mask) {
    Warp& warp = warps[number];
    const unsigned group = mask & warp.alive, already = ready.size();
    if (group & ~warp.waiting) return;
    warp.waiting &= ~group;
    Thread* lanes = threads + number * WARP;
    unsigned ballot = 0;
    for (unsigned lane = 0; lane < WARP; ++lane) ballot |= unsigned(lanes[lane].offer != 0) << lane;
    for (unsigned lane = 0; lane < WARP; ++lane) {
        if (!(group >> lane & 1)) continue;
        // What comes from a lane that takes no part is undefined. Here it reads as NaN.
        const unsigned source = lanes[lane].source_lane;
        lanes[lane].received = {group >> source & 1 ? lanes[source].offer : ~0ull, ballot & group};
        ready.push_back(number * WARP + lane);
    }
    arrange(ready, already);
}

void retire(unsigned thread) {
    const unsigned number = thread / WARP;
    Warp& warp = warps[number];
    warp.alive &= ~(1u << thread % WARP), --alive;
    for (unsigned lane = 0; warp.waiting && lane < WARP; ++lane)
        if (warp.waiting >> lane & 1) release_lanes(number, threads[number * WARP + lane].mask);
    if (!at_barrier.empty()) release_block();
}

void run_fiber() {
    while (ready.empty() && !unstarted.empty()) {
        threadIdx.x = unstarted.back();
        unstarted.pop_back();
        kernel->call(arguments);
        retire(threadIdx.x);
    }
    void* abandoned;
    yield(&abandoned);
}

std::vector<unsigned> arranged_range(unsigned count) {
    std::vector<unsigned> numbers(count);
    std::iota(numbers.begin(), numbers.end(), 0);
    arrange(numbers);
    return numbers;
}

void run_block() {
    alive = blockDim.x, fibers = 0;
    for (unsigned first = 0; first < alive; first += WARP)
        warps[first / WARP] = {alive - first < WARP ? (1u << (alive - first)) - 1 : ~0u, 0};
    ready.clear(), at_barrier.clear();
    switch_stack(&launcher, new_fiber());
    if (alive && fault.empty()) fault = "threads deadlock at barriers";
}

}  // namespace

void sync_block(int line) {
    if (!at_barrier.empty() && line != barrier_line)
        fault = "threads deadlock at the barriers of lines " + std::to_string(barrier_line) +
                " and " + std::to_string(line);
    barrier_line = line;
    at_barrier.push_back(threadIdx.x);
    release_block();
    yield(&threads[threadIdx.x].stack);
}

Exchanged sync_warp(unsigned mask, unsigned long long offer, unsigned source_lane) {
    Thread& thread = threads[threadIdx.x];
    const unsigned own = 1u << threadIdx.x % WARP;
    if (!(mask & own)) fault = "a lane is missing from its own mask";
    thread.mask = mask, thread.offer = offer, thread.source_lane = source_lane;
    warps[threadIdx.x / WARP].waiting |= own;
    release_lanes(threadIdx.x / WARP, mask);
    yield(&thread.stack);
    return thread.received;
}

std::string run_grid(const Entry& entry, void** given, const Grid& grid) {
    kernel = &entry, arguments = given, order = grid.order;
    gridDim = {grid.blocks, 1, 1}, blockDim = {grid.threads, 1, 1};
    fault.clear();
    if (order != SHUFFLED) shuffler.seed();  // So a test's orders do not depend on earlier tests.
    const auto all_threads = arranged_range(grid.threads);
    for (auto blocks = arranged_range(grid.blocks); !blocks.empty(); blocks.pop_back()) {
        blockIdx.x = blocks.back(), unstarted = all_threads;
        if (grid.shared) memset(grid.shared, 0xFF, grid.shared_bytes);
        run_block();
        if (!fault.empty()) break;
    }
    return fault;
}

}  // namespace substitute
