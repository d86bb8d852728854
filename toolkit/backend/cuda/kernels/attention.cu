// Attention that never stores its scores (Dao et al. 2022). A block owns OWN queries of one head,
// and goes through the keys, OTHER at a time. The backward pass makes the weights again. In it, half
// of the blocks own queries and the others own keys, so no two threads add to one place.
//
// Heads are padded with zeros to SIZE. A warp has 16 of the block's rows, and holds its results as
// tensor cores do: in each group of 8 columns, a thread has two neighbours in rows r and r + 8.

constexpr int STEP = SIZE + 4, WEIGHT_STEP = OTHER + 4;

// One of the operands, [N, length, heads, size], whose positions are `step` apart.
struct Heads {
    const real* values;
    whole length, step, size;

    // Copies `count` positions of one head to shared memory.
    template <int count>
    __device__ void load(real* tile, whole example, whole head, whole first) const {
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
    const real* query, whole query_step, const real* key, whole key_step, const real* value, \
    whole value_step, whole examples, whole length, whole keys, whole heads, whole repeats, \
    whole size, whole value_size, whole causal, double scale

// Runs over a thread's share of a warp's result, with the row and the column of `[group][k]`.
#define HELD(columns) \
    _Pragma("unroll") for (int group = 0; group < (columns) / 8; ++group) \
    _Pragma("unroll") for (int k = 0; k < 4; ++k)
#define HELD_ROW (int(threadIdx.x) / WARP * 16 + int(threadIdx.x) % WARP / 4 + k / 2 * 8)
#define HELD_COLUMN (8 * group + int(threadIdx.x) % 4 * 2 + k % 2)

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
        HELD(columns) {
            const int column = 8 * group + 2 * quarter + k % 2;
            c[group][k] += a[k / 2 * 8 * a_step + at] * b[at * down + column * across];
        }
    }
#endif
}

// c += own·otherᵀ
__device__ __forceinline__ void compare(real (&c)[OTHER / 8][4], const real* own, const real* other) {
    multiply<SIZE, OTHER, STEP, 1, STEP>(c, own, other);
}

// c += weights·other. The weights pass through shared memory.
__device__ __forceinline__ void mix(real (&c)[SIZE / 8][4], const real (&weights)[OTHER / 8][4],
                                    real* shared, const real* other) {
    __syncwarp();
    HELD(OTHER) shared[HELD_ROW * WEIGHT_STEP + HELD_COLUMN] = rounded<DROPPED>(weights[group][k]);
    __syncwarp();
    multiply<OTHER, SIZE, WEIGHT_STEP, STEP, 1>(c, shared, other);
}

// Writes a block's rows to one head of an array [N, length, heads, size].
__device__ __forceinline__ void store(const real (&c)[SIZE / 8][4], real* array, whole example,
                                      whole head, whole first, whole length, whole heads,
                                      whole size) {
    HELD(SIZE) {
        const whole row = (example * length + first + HELD_ROW) * heads + head;
        if (first + HELD_ROW < length && HELD_COLUMN < size) {
            array[row * size + HELD_COLUMN] = c[group][k];
        }
    }
}

// `log_totals` [N, length, heads] has the logarithm of each softmax's denominator.
KERNEL attend(OPERANDS, real* result, real* log_totals) {
    alignas(16) __shared__ real queries[OWN * STEP], own_keys[OTHER * STEP], values[OTHER * STEP];
    alignas(16) __shared__ real shared[OWN * WEIGHT_STEP];
    // The last queries see the most keys, so their blocks start first.
    const whole head = blockIdx.x % heads, example = blockIdx.x / heads % examples;
    const whole first = (gridDim.x - 1 - blockIdx.x) / (heads * examples) * OWN;
    const whole ahead = causal ? keys - length : keys;
    Heads{query, length, query_step, size}.load<OWN>(queries, example, head, first);
    real peaks[2] = {real(-ENDLESS), real(-ENDLESS)}, totals[2] = {}, mixed[SIZE / 8][4] = {};
    for (whole start = 0; start < min(keys, first + OWN + ahead); start += OTHER) {
        __syncthreads();
        Heads{key, keys, key_step, size}.load<OTHER>(own_keys, example, head / repeats, start);
        Heads{value, keys, value_step, value_size}.load<OTHER>(values, example, head / repeats, start);
        __syncthreads();
        real scores[OTHER / 8][4] = {}, highest[2] = {peaks[0], peaks[1]}, shrink[2];
        compare(scores, queries, own_keys);
        const int left = min(keys - start, whole(OTHER));
        const int lead = min(first + ahead - start, whole(OTHER));
        HELD(OTHER) {
            const bool is_seen = HELD_COLUMN < left && HELD_COLUMN <= HELD_ROW + lead;
            scores[group][k] = is_seen ? scores[group][k] * real(scale) : real(-ENDLESS);
            highest[k / 2] = fmax(highest[k / 2], scores[group][k]);
        }
        for (int r = 0; r < 2; ++r) {
            highest[r] = across_warp<true>(highest[r], 4);
            shrink[r] = exp(peaks[r] - highest[r]), peaks[r] = highest[r], totals[r] *= shrink[r];
        }
        HELD(OTHER) totals[k / 2] += scores[group][k] = exp(scores[group][k] - peaks[k / 2]);
        HELD(SIZE) mixed[group][k] *= shrink[k / 2];
        mix(mixed, scores, shared, values);
    }
    for (int k = 0; k < 4; k += 2) {
        totals[k / 2] = across_warp<false>(totals[k / 2], 4);
        const whole row = (example * length + first + HELD_ROW) * heads + head;
        if (first + HELD_ROW < length) log_totals[row] = peaks[k / 2] + log(totals[k / 2]);
    }
    HELD(SIZE) mixed[group][k] /= totals[k / 2];
    store(mixed, result, example, head, first, length, heads, value_size);
}

// Each query head has keys' and values' gradients of its own here: [N, keys, heads, size].
KERNEL attend_back(OPERANDS, const real* dresult, const real* log_totals, const real* overlaps,
                   real* dquery, real* dkey, real* dvalue) {
    alignas(16) __shared__ real own[2][OWN * STEP], other[2][OTHER * STEP];
    alignas(16) __shared__ real shared[OWN * WEIGHT_STEP];
    const whole head = blockIdx.x % heads, example = blockIdx.x / heads % examples;
    const whole tile = blockIdx.x / (heads * examples), ahead = causal ? keys - length : keys;
    const bool of_keys = tile < (keys + OWN - 1) / OWN;
    const whole first = (of_keys ? tile : (gridDim.x - 1 - blockIdx.x) / (heads * examples)) * OWN;
    const Heads queries{query, length, query_step, size}, all_keys{key, keys, key_step, size};
    const Heads dresults{dresult, length, heads * value_size, value_size};
    const Heads values{value, keys, value_step, value_size};
    const whole own_head = of_keys ? head / repeats : head;
    const whole other_head = of_keys ? head : head / repeats;
    either(of_keys, all_keys, queries).load<OWN>(own[0], example, own_head, first);
    either(of_keys, values, dresults).load<OWN>(own[1], example, own_head, first);
    real by_scores[SIZE / 8][4] = {}, by_weights[SIZE / 8][4] = {};
    const whole end = of_keys ? length : min(keys, first + OWN + ahead);
    for (whole start = of_keys ? max(first - ahead, whole(0)) : 0; start < end; start += OTHER) {
        __syncthreads();
        either(of_keys, queries, all_keys).load<OTHER>(other[0], example, other_head, start);
        either(of_keys, dresults, values).load<OTHER>(other[1], example, other_head, start);
        __syncthreads();
        real weights[OTHER / 8][4] = {}, dscores[OTHER / 8][4] = {};
        compare(weights, own[0], other[0]);
        compare(dscores, own[1], other[1]);
        HELD(OTHER) {
            const whole at = of_keys ? start + HELD_COLUMN : first + HELD_ROW;
            const whole seen = of_keys ? first + HELD_ROW : start + HELD_COLUMN;
            const bool counts = at < length && seen < keys && seen <= at + ahead;
            const whole row = (example * length + (counts ? at : 0)) * heads + head;
            const real weight = exp(weights[group][k] * real(scale) - log_totals[row]);
            const real dscore = weight * (dscores[group][k] - overlaps[row]) * real(scale);
            weights[group][k] = counts ? weight : 0, dscores[group][k] = counts ? dscore : 0;
        }
        mix(by_scores, dscores, shared, other[0]);
        if (of_keys) mix(by_weights, weights, shared, other[1]);
    }
    store(by_scores, of_keys ? dkey : dquery, example, head, first, of_keys ? keys : length, heads,
          size);
    if (of_keys) store(by_weights, dvalue, example, head, first, keys, heads, value_size);
}
