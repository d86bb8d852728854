// FlashAttention (Dao et al. 2022), which never stores its scores. A block owns BLOCK_M queries of
// one head, and goes through the keys, BLOCK_N at a time. The backward pass makes the weights
// again. In it, half of the blocks own queries and the others own keys, so no two threads add to
// one place.
//
// Heads are padded with zeros to SIZE. A warp has 16 of the block's rows, and holds its results as
// tensor cores do: in each group of 8 columns, a thread has two neighbours in rows r and r + 8.
// That is the accumulator fragment of mma.m16n8k8, whose A and B fragments `multiply` loads.
// Macros: SIZE, BLOCK_M, BLOCK_N, and the bits of a factor that are DROPPED.

constexpr int STEP = SIZE + 4, WEIGHT_STEP = BLOCK_N + 4;

// One of the operands, [N, length, heads, size], whose positions are `step` apart.
struct Heads {
    const real* values;
    int64 length, step, size;

    // Copies `count` positions of one head to shared memory.
    template <int count>
    __device__ void load(real* tile, int64 example, int64 head, int64 first) const {
        const real* start = values + (example * length + first) * step + head * size;
        const int rows = length - first < count ? length - first : count, columns = size;
#pragma unroll
        for (int turn = 0; turn < count * SIZE / MOST_THREADS; ++turn) {
            const int i = turn * MOST_THREADS + threadIdx.x, row = i / SIZE, column = i % SIZE;
            const real value = row < rows && column < columns ? start[row * step + column] : 0;
            tile[row * STEP + column] = rounded<DROPPED>(value);
        }
    }
};

// Chosen field by field, so that they stay in registers.
__device__ __forceinline__ Heads either(bool is_first, const Heads a, const Heads b) {
    return {is_first ? +a.values : b.values, is_first ? +a.length : b.length,
            is_first ? +a.step : b.step, is_first ? +a.size : b.size};
}

#define OPERANDS \
    const real* query, int64 query_step, const real* key, int64 key_step, const real* value, \
    int64 value_step, int64 examples, int64 length, int64 keys, int64 heads, int64 repeats, \
    int64 size, int64 value_size, int64 causal, double scale

// Runs over a thread's share of a warp's result, with the row and the column of `[group][k]`.
#define FRAGMENT(columns) \
    _Pragma("unroll") for (int group = 0; group < (columns) / 8; ++group) \
    _Pragma("unroll") for (int k = 0; k < 4; ++k)
#define FRAGMENT_ROW (int(threadIdx.x) / WARP * 16 + int(threadIdx.x) % WARP / 4 + k / 2 * 8)
#define FRAGMENT_COLUMN (8 * group + int(threadIdx.x) % 4 * 2 + k % 2)

// c += a·b, for this warp's 16 rows of a. An element of b is at k·down + column·across.
template <int depth, int columns, int a_step, int down, int across>
__device__ __forceinline__ void multiply(real (&c)[columns / 8][4], const real* a, const real* b) {
    const int row = threadIdx.x % WARP / 4, quarter = threadIdx.x % 4;
    a += (threadIdx.x / WARP * 16 + row) * a_step;
#if DROPPED && __CUDA_ARCH__ >= 800
#pragma unroll
    for (int at = 0; at < depth; at += 8) {
        const real* own = a + at + quarter;
#pragma unroll
        for (int group = 0; group < columns / 8; ++group) {
            const real* other = b + (at + quarter) * down + (8 * group + row) * across;
            asm("mma.sync.aligned.m16n8k8.row.col.f32.tf32.tf32.f32 "
                "{%0, %1, %2, %3}, {%4, %5, %6, %7}, {%8, %9}, {%0, %1, %2, %3};"
                : "+f"(c[group][0]), "+f"(c[group][1]), "+f"(c[group][2]), "+f"(c[group][3])
                : "r"(__float_as_uint(own[0])), "r"(__float_as_uint(own[8 * a_step])),
                  "r"(__float_as_uint(own[4])), "r"(__float_as_uint(own[8 * a_step + 4])),
                  "r"(__float_as_uint(other[0])), "r"(__float_as_uint(other[4 * down])));
        }
    }
#else
#pragma unroll 8
    for (int at = 0; at < depth; ++at) {
        FRAGMENT(columns) {
            const int column = 8 * group + 2 * quarter + k % 2;
            c[group][k] += a[k / 2 * 8 * a_step + at] * b[at * down + column * across];
        }
    }
#endif
}

// c += own·otherᵀ, as in Q·Kᵀ.
__device__ __forceinline__ void times_transposed(real (&c)[BLOCK_N / 8][4], const real* own,
                                                 const real* other) {
    multiply<SIZE, BLOCK_N, STEP, 1, STEP>(c, own, other);
}

// c += weights·other, as in P·V. The weights pass through shared memory.
__device__ __forceinline__ void times(real (&c)[SIZE / 8][4], const real (&weights)[BLOCK_N / 8][4],
                                      real* shared, const real* other) {
    __syncwarp();
    FRAGMENT(BLOCK_N)
        shared[FRAGMENT_ROW * WEIGHT_STEP + FRAGMENT_COLUMN] = rounded<DROPPED>(weights[group][k]);
    __syncwarp();
    multiply<BLOCK_N, SIZE, WEIGHT_STEP, STEP, 1>(c, shared, other);
}

// Writes a block's rows to one head of an array [N, length, heads, size].
__device__ __forceinline__ void store(const real (&c)[SIZE / 8][4], real* array, int64 example,
                                      int64 head, int64 first, int64 length, int64 heads,
                                      int64 size) {
    FRAGMENT(SIZE) {
        const int64 row = (example * length + first + FRAGMENT_ROW) * heads + head;
        if (first + FRAGMENT_ROW < length && FRAGMENT_COLUMN < size) {
            array[row * size + FRAGMENT_COLUMN] = c[group][k];
        }
    }
}

// `logsumexp` [N, length, heads] has the logarithm of each softmax's denominator.
KERNEL attend(OPERANDS, real* result, real* logsumexp) {
    alignas(16) __shared__ real queries[BLOCK_M * STEP], own_keys[BLOCK_N * STEP],
        values[BLOCK_N * STEP];
    alignas(16) __shared__ real shared[BLOCK_M * WEIGHT_STEP];
    // The last queries see the most keys, so their blocks start first.
    const int64 head = blockIdx.x % heads, example = blockIdx.x / heads % examples;
    const int64 first = (gridDim.x - 1 - blockIdx.x) / (heads * examples) * BLOCK_M;
    const int64 ahead = causal ? keys - length : keys;
    Heads{query, length, query_step, size}.load<BLOCK_M>(queries, example, head, first);
    real peaks[2] = {real(-INF), real(-INF)}, totals[2] = {}, mixed[SIZE / 8][4] = {};
    for (int64 start = 0; start < min(keys, first + BLOCK_M + ahead); start += BLOCK_N) {
        __syncthreads();
        Heads{key, keys, key_step, size}.load<BLOCK_N>(own_keys, example, head / repeats, start);
        Heads{value, keys, value_step, value_size}.load<BLOCK_N>(values, example, head / repeats,
                                                                 start);
        __syncthreads();
        real scores[BLOCK_N / 8][4] = {}, highest[2] = {peaks[0], peaks[1]}, shrink[2];
        times_transposed(scores, queries, own_keys);
        const int left = min(keys - start, int64(BLOCK_N));
        const int lead = min(first + ahead - start, int64(BLOCK_N));
        FRAGMENT(BLOCK_N) {
            const bool is_seen = FRAGMENT_COLUMN < left && FRAGMENT_COLUMN <= FRAGMENT_ROW + lead;
            scores[group][k] = is_seen ? scores[group][k] * real(scale) : real(-INF);
            highest[k / 2] = fmax(highest[k / 2], scores[group][k]);
        }
        for (int r = 0; r < 2; ++r) {
            highest[r] = warp_reduce<true>(highest[r], 4);
            shrink[r] = exp(peaks[r] - highest[r]), peaks[r] = highest[r], totals[r] *= shrink[r];
        }
        FRAGMENT(BLOCK_N) totals[k / 2] += scores[group][k] = exp(scores[group][k] - peaks[k / 2]);
        FRAGMENT(SIZE) mixed[group][k] *= shrink[k / 2];
        times(mixed, scores, shared, values);
    }
    for (int k = 0; k < 4; k += 2) {
        totals[k / 2] = warp_reduce<false>(totals[k / 2], 4);
        const int64 row = (example * length + first + FRAGMENT_ROW) * heads + head;
        if (first + FRAGMENT_ROW < length) logsumexp[row] = peaks[k / 2] + log(totals[k / 2]);
    }
    FRAGMENT(SIZE) mixed[group][k] /= totals[k / 2];
    store(mixed, result, example, head, first, length, heads, value_size);
}

// Each query head has keys' and values' gradients of its own here: [N, keys, heads, size].
KERNEL attend_back(OPERANDS, const real* dresult, const real* logsumexp, const real* deltas,
                   real* dquery, real* dkey, real* dvalue) {
    alignas(16) __shared__ real own[2][BLOCK_M * STEP], other[2][BLOCK_N * STEP];
    alignas(16) __shared__ real shared[BLOCK_M * WEIGHT_STEP];
    const int64 head = blockIdx.x % heads, example = blockIdx.x / heads % examples;
    const int64 tile = blockIdx.x / (heads * examples), ahead = causal ? keys - length : keys;
    const bool of_keys = tile < (keys + BLOCK_M - 1) / BLOCK_M;
    const int64 first =
        (of_keys ? tile : (gridDim.x - 1 - blockIdx.x) / (heads * examples)) * BLOCK_M;
    const Heads queries{query, length, query_step, size}, all_keys{key, keys, key_step, size};
    const Heads dresults{dresult, length, heads * value_size, value_size};
    const Heads values{value, keys, value_step, value_size};
    const int64 own_head = of_keys ? head / repeats : head;
    const int64 other_head = of_keys ? head : head / repeats;
    either(of_keys, all_keys, queries).load<BLOCK_M>(own[0], example, own_head, first);
    either(of_keys, values, dresults).load<BLOCK_M>(own[1], example, own_head, first);
    real by_scores[SIZE / 8][4] = {}, by_weights[SIZE / 8][4] = {};
    const int64 end = of_keys ? length : min(keys, first + BLOCK_M + ahead);
    for (int64 start = of_keys ? max(first - ahead, int64(0)) : 0; start < end; start += BLOCK_N) {
        __syncthreads();
        either(of_keys, queries, all_keys).load<BLOCK_N>(other[0], example, other_head, start);
        either(of_keys, dresults, values).load<BLOCK_N>(other[1], example, other_head, start);
        __syncthreads();
        real weights[BLOCK_N / 8][4] = {}, dscores[BLOCK_N / 8][4] = {};
        times_transposed(weights, own[0], other[0]);
        times_transposed(dscores, own[1], other[1]);
        FRAGMENT(BLOCK_N) {
            const int64 at = of_keys ? start + FRAGMENT_COLUMN : first + FRAGMENT_ROW;
            const int64 seen = of_keys ? first + FRAGMENT_ROW : start + FRAGMENT_COLUMN;
            const bool counts = at < length && seen < keys && seen <= at + ahead;
            const int64 row = (example * length + (counts ? at : 0)) * heads + head;
            const real weight = exp(weights[group][k] * real(scale) - logsumexp[row]);
            const real dscore = weight * (dscores[group][k] - deltas[row]) * real(scale);
            weights[group][k] = counts ? weight : 0, dscores[group][k] = counts ? dscore : 0;
        }
        times(by_scores, dscores, shared, other[0]);
        if (of_keys) times(by_weights, weights, shared, other[1]);
    }
    store(by_scores, of_keys ? dkey : dquery, example, head, first, of_keys ? keys : length, heads,
          size);
    if (of_keys) store(by_weights, dvalue, example, head, first, keys, heads, value_size);
}
