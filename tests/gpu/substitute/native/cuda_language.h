// CUDA's keywords and intrinsics for g++. Only one thread runs at a time, so atomics are plain.
#pragma once

#include <assert.h>
#include <math.h>
#include <stddef.h>

#include <type_traits>
#include <utility>

#include "kernel_interface.h"

#define __global__
#define __device__
#define __host__
#define __constant__
#define __grid_constant__
#define __forceinline__ inline
#define __launch_bounds__(...)
#define __align__(bytes) __attribute__((aligned(bytes)))
// The standard spelling may not follow `static`, as it does after __shared__.
#define alignas(...) __attribute__((aligned(__VA_ARGS__)))
// This gathers a module's shared arrays in one segment, which is spoilt before each block.
#define __shared__ static thread_local
#define __syncthreads() substitute::sync_block(__LINE__)

constexpr int warpSize = 32;

namespace substitute {

template <typename To, typename From>
To same_bits(From from) {
    To to{};
    __builtin_memcpy(&to, &from, sizeof(To) < sizeof(From) ? sizeof(To) : sizeof(From));
    return to;
}

inline unsigned lane() { return threadIdx.x % warpSize; }

// Lanes form groups of `width`. One whose source is outside its group keeps its own value.
template <typename T>
T shuffle(unsigned mask, T value, int source, int width) {
    const bool inside = source >= 0 && source / width == int(lane()) / width;
    const auto offer = same_bits<unsigned long long>(value);
    return same_bits<T>(sync_warp(mask, offer, inside ? source : lane()).value);
}

template <typename T, typename U>
T exchange(T* place, U value) {
    const T old = *place;
    *place = value;
    return old;
}

template <typename T>
constexpr char kind_of = std::is_same_v<T, bool>       ? 'b'
                         : std::is_floating_point_v<T> ? 'f'
                         : std::is_signed_v<T>         ? 'i'
                         : std::is_unsigned_v<T>       ? 'u'
                                                       : 'V';

template <typename T>
constexpr Parameter describe() {
    using Pointee = std::remove_cv_t<std::remove_pointer_t<T>>;
    if constexpr (!std::is_pointer_v<T>) return {sizeof(T), kind_of<T>, 0};
    else if constexpr (std::is_arithmetic_v<Pointee>) return {8, kind_of<Pointee>, sizeof(Pointee)};
    else return {8, 'V', -1};
}

template <auto kernel>
struct Exported;

template <typename... T, void (*kernel)(T...)>
struct Exported<kernel> {
    static constexpr Parameter parameters[] = {describe<T>()..., {}};

    template <size_t... places>
    static void unpack(void** arguments, std::index_sequence<places...>) {
        kernel(*static_cast<T*>(arguments[places])...);
    }

    static void call(void** arguments) { unpack(arguments, std::index_sequence_for<T...>()); }

    static constexpr Entry entry(unsigned most_threads = 1024, unsigned = 0) {
        return {call, most_threads, sizeof...(T), parameters};
    }
};

}  // namespace substitute

#define EXPORTED extern "C" __attribute__((visibility("default")))
#define EXPORT_KERNEL(name, ...) \
    EXPORTED const substitute::Entry entry_##name = substitute::Exported<name>::entry(__VA_ARGS__);

inline void __syncwarp(unsigned mask = ~0u) { substitute::sync_warp(mask, 0, 0); }
inline void __threadfence() {}
inline void __threadfence_block() {}

inline unsigned __ballot_sync(unsigned mask, int vote) {
    return substitute::sync_warp(mask, vote != 0, 0).ballot;
}
inline int __any_sync(unsigned mask, int vote) { return __ballot_sync(mask, vote) != 0; }
inline int __all_sync(unsigned mask, int vote) { return __ballot_sync(mask, !vote) == 0; }

template <typename T>
T __shfl_sync(unsigned mask, T value, int source, int width = warpSize) {
    const int first = substitute::lane() / width * width;
    return substitute::shuffle(mask, value, first + (source & (width - 1)), width);
}
template <typename T>
T __shfl_xor_sync(unsigned mask, T value, int flipped, int width = warpSize) {
    return substitute::shuffle(mask, value, substitute::lane() ^ flipped, width);
}
template <typename T>
T __shfl_up_sync(unsigned mask, T value, unsigned by, int width = warpSize) {
    return substitute::shuffle(mask, value, substitute::lane() - by, width);
}
template <typename T>
T __shfl_down_sync(unsigned mask, T value, unsigned by, int width = warpSize) {
    return substitute::shuffle(mask, value, substitute::lane() + by, width);
}

template <typename T> T __ldg(const T* place) { return *place; }
template <typename T> T __ldcg(const T* place) { return *place; }

#define ATOMIC(name, result) \
    template <typename T, typename U> \
    T name(T* place, U given) { \
        const T old = *place, value = given; \
        return substitute::exchange(place, result); \
    }
ATOMIC(atomicAdd, old + value)
ATOMIC(atomicSub, old - value)
ATOMIC(atomicExch, value)
ATOMIC(atomicMin, value < old ? value : old)
ATOMIC(atomicMax, value > old ? value : old)
ATOMIC(atomicAnd, old & value)
ATOMIC(atomicOr, old | value)
ATOMIC(atomicXor, old ^ value)
ATOMIC(atomicInc, old >= value ? 0 : old + 1)
#undef ATOMIC

template <typename T, typename U, typename V>
T atomicCAS(T* place, U expected, V value) {
    return substitute::exchange(place, *place == T(expected) ? T(value) : *place);
}

#define REINTERPRET(name, From, To) \
    inline To name(From x) { return substitute::same_bits<To>(x); }
REINTERPRET(__float_as_int, float, int)
REINTERPRET(__float_as_uint, float, unsigned)
REINTERPRET(__int_as_float, int, float)
REINTERPRET(__uint_as_float, unsigned, float)
REINTERPRET(__double_as_longlong, double, long long)
REINTERPRET(__longlong_as_double, long long, double)
#undef REINTERPRET

inline int __ffs(int x) { return __builtin_ffs(x); }
inline int __ffsll(long long x) { return __builtin_ffsll(x); }
inline int __popc(unsigned x) { return __builtin_popcount(x); }
inline int __popcll(unsigned long long x) { return __builtin_popcountll(x); }
inline int __clz(int x) { return x ? __builtin_clz(x) : 32; }
inline int __clzll(long long x) { return x ? __builtin_clzll(x) : 64; }

#define EXTREMES(T, least, greatest) \
    inline T min(T a, T b) { return least; } \
    inline T max(T a, T b) { return greatest; }
#define WHOLE_EXTREMES(T) EXTREMES(T, a < b ? a : b, a > b ? a : b)
WHOLE_EXTREMES(int)
WHOLE_EXTREMES(unsigned)
WHOLE_EXTREMES(long)
WHOLE_EXTREMES(unsigned long)
WHOLE_EXTREMES(long long)
WHOLE_EXTREMES(unsigned long long)
EXTREMES(float, fmin(a, b), fmax(a, b))
EXTREMES(double, fmin(a, b), fmax(a, b))
#undef WHOLE_EXTREMES
#undef EXTREMES

inline float rsqrtf(float x) { return 1 / sqrt(x); }
inline float rsqrt(float x) { return 1 / sqrt(x); }
inline double rsqrt(double x) { return 1 / sqrt(x); }
