// Macros and sums. They come before every kernel, after the definition of `real`.
// Whole numbers are passed as `int64` and others as `double`. Arrays are contiguous.
// `launching.Kernels` defines any further macros that a file names at its top.
// Every sum has a fixed order, so that its bits repeat.

typedef long long int64;
typedef unsigned long long uint64;

#ifndef MOST_THREADS
#define MOST_THREADS 1024
#endif
#define KERNEL extern "C" __global__ __launch_bounds__(MOST_THREADS) void
#define INF __longlong_as_double(0x7ff0000000000000LL)
#define NOT_A_NUMBER (INF * 0)
#define WARP 32
#define ALL_LANES 0xffffffffu

// The threads of all blocks share the elements.
#define GRID_STRIDE(i, count) \
    for (int64 i = blockIdx.x * (int64)blockDim.x + threadIdx.x; i < (count); \
         i += gridDim.x * (int64)blockDim.x)

// The threads of one block share the elements.
#define BLOCK_STRIDE(j, count) for (int64 j = threadIdx.x; j < (count); j += blockDim.x)

template <bool greatest, typename T>
__device__ T warp_reduce(T value, int lanes = WARP) {
    for (int distance = lanes / 2; distance; distance /= 2) {
        const T other = __shfl_xor_sync(ALL_LANES, value, distance);
        value = greatest ? fmax(value, other) : value + other;
    }
    return value;
}

template <bool greatest, typename T>
__device__ T block_reduce(T value) {
    __shared__ T parts[WARP];
    value = warp_reduce<greatest>(value);
    if (threadIdx.x % WARP == 0) parts[threadIdx.x / WARP] = value;
    __syncthreads();
    value = parts[0];
    for (unsigned warp = 1; warp < blockDim.x / WARP; ++warp) {
        value = greatest ? fmax(value, parts[warp]) : value + parts[warp];
    }
    __syncthreads();
    return value;
}

// The threads that work on one row: a warp, a block, or several blocks. The first `skipped` blocks
// of the grid have other work.
//
// Blocks cannot wait for each other. So where several share a row, the kernel is launched once for
// each of its ALONG loops, and runs only the loop whose `turn` it is. The blocks leave their parts
// of each sum in `shares`, [rows, 2, blocks of a row], for the later turns.
struct ThreadGroup {
    int64 size, turn, rank, first_row, groups;
    double* shares;
    mutable int loops = 0, sums = 0;

    __device__ ThreadGroup(int64 size, int64 turn, double* shares, unsigned skipped = 0)
        : size(size), turn(turn), shares(shares) {
        const unsigned thread = (blockIdx.x - skipped) * blockDim.x + threadIdx.x;
        rank = thread % unsigned(size), first_row = thread / unsigned(size);
        groups = (gridDim.x - skipped) * blockDim.x / unsigned(size);
    }

    __device__ int64 start(int64 count) const { return !shares || loops++ == turn ? rank : count; }

    template <typename T>
    __device__ T sum(T value) const { return reduce<false>(value); }

    // A NaN may lose to another value here. It still reaches the sum that follows.
    template <typename T>
    __device__ T max(T value) const { return reduce<true>(value); }

    template <bool greatest, typename T>
    __device__ T reduce(T value) const {
        if (size == WARP) return warp_reduce<greatest>(value);
        if (!shares) return block_reduce<greatest>(value);
        const int64 blocks = size / blockDim.x;
        double* own = shares + (2 * first_row + sums++) * blocks;
        if (loops <= turn) value = threadIdx.x < blocks ? own[threadIdx.x] : greatest ? -INF : 0;
        value = block_reduce<greatest>(value);
        if (loops == turn + 1 && threadIdx.x == 0) own[rank / blockDim.x] = value;
        return value;
    }
};

#define GROUPS int64 group_size, int64 turn, double* shares
#define THE_GROUP (ThreadGroup(group_size, turn, shares))
#define ROWS(group, i, count) for (int64 i = group.first_row; i < (count); i += group.groups)
#define ALONG(group, j, count) for (int64 j = group.start(count); j < (count); j += group.size)

// True in the last of `blocks` blocks to get here, which can then read, with __ldcg, what all have
// written. So a sum over many blocks takes one launch. A ticket is 0 again after it.
__device__ unsigned tickets[1024];

__device__ inline bool is_last_block(int64 ticket, unsigned blocks) {
    __shared__ bool is_last;
    __threadfence();
    __syncthreads();
    if (threadIdx.x == 0) is_last = atomicInc(tickets + ticket, blocks - 1) == blocks - 1;
    __syncthreads();
    if (is_last) __threadfence();
    return is_last;
}

// How blocks share the sums down the columns of a matrix. A block takes `lanes` columns, and one of
// `parts` shares of the rows. `partial` is [parts, sums, width].
struct Columns {
    int64 rows, width, lanes, parts;
    double* partial;

    __device__ int64 blocks() const { return (width + lanes - 1) / lanes * parts; }

    // `add(i, j, totals)` adds one element's terms. `finish(j, totals)` gets a column's sums.
    template <int sums, typename Add, typename Finish>
    __device__ void sum(Add add, Finish finish) const {
        const unsigned line = threadIdx.x / unsigned(lanes), lines = blockDim.x / unsigned(lanes);
        const unsigned tile = blockIdx.x / unsigned(parts), part = blockIdx.x % unsigned(parts);
        const int64 j = tile * lanes + threadIdx.x % unsigned(lanes);
        const bool is_inside = j < width, is_leader = is_inside && line == 0;
        double totals[sums] = {};
        if (is_inside) {
#pragma unroll 4
            for (int64 i = part * lines + line; i < rows; i += parts * lines) add(i, j, totals);
        }
        over_lines<sums>(totals);
        if (parts > 1) {
            for (int k = 0; k < sums; ++k) {
                if (is_leader) partial[(part * sums + k) * width + j] = totals[k];
                totals[k] = 0;
            }
            if (!is_last_block(tile, parts)) return;
#pragma unroll 4
            for (int64 each = line; is_inside && each < parts; each += lines) {
                for (int k = 0; k < sums; ++k) {
                    totals[k] += __ldcg(partial + (each * sums + k) * width + j);
                }
            }
            over_lines<sums>(totals);
        }
        if (is_leader) finish(j, totals);
    }

    // Leaves each column's sums with the block's first line.
    template <int sums>
    __device__ void over_lines(double* totals) const {
        __shared__ double shared[sums][MOST_THREADS];
        for (unsigned half = blockDim.x / 2; half >= lanes; half /= 2) {
            const bool gives = threadIdx.x >= half && threadIdx.x < 2 * half;
            for (int k = 0; gives && k < sums; ++k) shared[k][threadIdx.x] = totals[k];
            __syncthreads();
            for (int k = 0; threadIdx.x < half && k < sums; ++k) {
                totals[k] += shared[k][threadIdx.x + half];
            }
        }
    }
};

#define COLUMNS int64 rows, int64 width, int64 lanes, int64 parts, double* partial
#define THE_COLUMNS (Columns{rows, width, lanes, parts, partial})

// A factor of a matrix product, without the `dropped` last bits of a float.
template <int dropped>
__device__ inline real rounded(real x) {
    if constexpr (dropped > 0) {
        const unsigned bits = __float_as_uint(x), unit = 1u << dropped;
        const unsigned nearest_even = bits + unit / 2 - 1 + (bits >> dropped & 1);
        return __uint_as_float((x == x ? nearest_even : 0x7fffffffu) & -unit);
    }
    return x;
}

// Notes the first value that is out of range, for toolkit.backend.cuda.ranges to report.
__device__ inline void note_out_of_range(uint64* note, int64 code, int64 value) {
    if (note) atomicCAS(note, 0ull, uint64(value) << 16 | code);
}

// Dropout's mask. Its draws are those of toolkit.backend.random.bits. In a graph, the key is read
// from memory.
struct Mask {
    uint64 key, threshold;
    int64 start;
    real gain;

    __device__ real operator[](int64 i) const {
        uint64 z = key + (start + i + 1) * 0x9E3779B97F4A7C15ULL;
        z = (z ^ z >> 30) * 0xBF58476D1CE4E5B9ULL;
        z = (z ^ z >> 27) * 0x94D049BB133111EBULL;
        return (z ^ z >> 31) >= threshold ? gain : 0;
    }
};

#define MASK uint64 key, const uint64* stored_key, uint64 threshold, int64 start, double gain
#define THE_MASK (Mask{stored_key ? *stored_key : key, threshold, start, real(gain)})

// NumPy's % and //, which round down where C rounds toward 0.
template <typename T>
__device__ inline T floor_remainder(T a, T b) {
    const T rest = fmod(a, b);
    return rest != 0 && (rest < 0) != (b < 0) ? rest + b : rest;
}

template <typename T>
__device__ inline T floor_quotient(T a, T b) {
    return b == 0 ? a / b : rint((a - floor_remainder(a, b)) / b);
}
