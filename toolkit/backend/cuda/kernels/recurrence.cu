// An LSTM (4 GATES) or a GRU (3) with a state of SIZE, for n examples and t steps.
//
// If the layer is small, one launch runs all steps: a block takes an example, and multiplies by the
// weight itself. Otherwise cuBLAS multiplies, and each launch does one step.

constexpr int WIDTH = GATES * SIZE;

__device__ inline real logistic(real z) {
    const real small = exp(z < 0 ? z : -z);
    return (z < 0 ? small : 1) / (1 + small);
}

// `states` is [hidden and cell, n, t, SIZE], and `before` has the hidden state that a step began
// with. `gates` [n, t, 4, SIZE] is what the backward pass needs. A GRU has a bias, and no cell.
#define FORWARD \
    const real* inputs, const real* bias, const real* first_hidden, const real* first_cell, \
    real* states, real* before, real* gates, whole examples, whole steps
#define THE_FORWARD inputs, bias, first_hidden, first_cell, states, before, gates, examples, steps

// One unit's step. `recalled` is the example's last hidden state times the weight.
__device__ inline real advance(FORWARD, whole n, whole t, int j, const real* recalled) {
    const whole row = n * steps + t, at = row * SIZE + j;
    const real* given = inputs + row * WIDTH + j;
    const real previous = t ? states[at - SIZE] : first_hidden[n * SIZE + j];
    real z[4] = {}, hidden;
    if constexpr (GATES == 4) {
        real* cell = states + examples * steps * SIZE + at;
        for (int k = 0; k < 4; ++k) z[k] = given[k * SIZE] + recalled[k * SIZE + j];
        for (int k = 0; k < 4; ++k) z[k] = k == 2 ? tanh(z[k]) : logistic(z[k]);
        const real next = z[1] * (t ? cell[-SIZE] : first_cell[n * SIZE + j]) + z[0] * z[2];
        *cell = next, hidden = z[3] * tanh(next);
    } else {
        for (int k = 0; k < 2; ++k) {
            z[k] = logistic(given[k * SIZE] + (recalled[k * SIZE + j] + bias[k * SIZE + j]));
        }
        z[3] = recalled[2 * SIZE + j] + bias[2 * SIZE + j];
        z[2] = tanh(given[2 * SIZE] + z[0] * z[3]);
        hidden = z[2] + z[1] * (previous - z[2]);
    }
    for (int k = 0; k < 4; ++k) gates[(row * 4 + k) * SIZE + j] = z[k];
    before[at] = previous;
    return states[at] = hidden;
}

// `drecalled` is the gradient of the product with the weight. For an LSTM it is `dinputs` itself.
// `carried` [n, SIZE] is what passes to the step before besides that: the gradient of an LSTM's
// cell, or the share of a GRU's state that is kept.
#define BACKWARD \
    const real* dstates, const real* first_cell, const real* states, const real* before, \
    const real* gates, real* dinputs, real* drecalled, real* carried, whole examples, whole steps
#define THE_BACKWARD \
    dstates, first_cell, states, before, gates, dinputs, drecalled, carried, examples, steps

// One unit's step back. `returned` comes from the next step, through the weight.
__device__ inline void retreat(BACKWARD, whole n, whole t, int j, real returned, real (&dz)[GATES]) {
    const whole row = n * steps + t, at = row * SIZE + j;
    const real kept = t + 1 < steps ? carried[n * SIZE + j] : 0;
    real z[4], dhidden = dstates[at] + returned;
    for (int k = 0; k < 4; ++k) z[k] = gates[(row * 4 + k) * SIZE + j];
    if constexpr (GATES == 4) {
        const whole cell = examples * steps * SIZE + at;
        const real squashed = tanh(states[cell]);
        const real previous = t ? states[cell - SIZE] : first_cell[n * SIZE + j];
        const real dcell = kept + dstates[cell] + dhidden * z[3] * (1 - squashed * squashed);
        dz[0] = dcell * z[2] * z[0] * (1 - z[0]);
        dz[1] = dcell * previous * z[1] * (1 - z[1]);
        dz[2] = dcell * z[0] * (1 - z[2] * z[2]);
        dz[GATES - 1] = dhidden * squashed * z[3] * (1 - z[3]);
        carried[n * SIZE + j] = dcell * z[1];
    } else {
        dhidden += kept;
        const real dnew = dhidden * (1 - z[1]) * (1 - z[2] * z[2]);
        dz[0] = dnew * z[3] * z[0] * (1 - z[0]);
        dz[1] = dhidden * (before[at] - z[2]) * z[1] * (1 - z[1]);
        dz[2] = dnew * z[0];
        carried[n * SIZE + j] = dhidden * z[1];
        for (int k = 0; k < 3; ++k) dinputs[row * WIDTH + k * SIZE + j] = k < 2 ? dz[k] : dnew;
    }
    for (int k = 0; k < GATES; ++k) drecalled[row * WIDTH + k * SIZE + j] = dz[k];
}

KERNEL step_forward(FORWARD, whole t, const real* recalled) {
    EACH(i, examples * SIZE) advance(THE_FORWARD, i / SIZE, t, i % SIZE, recalled + i / SIZE * WIDTH);
}

// `returned` is null at the last step.
KERNEL step_back(BACKWARD, whole t, const real* returned) {
    real dz[GATES];
    EACH(i, examples * SIZE) retreat(THE_BACKWARD, i / SIZE, t, i % SIZE, returned ? returned[i] : 0, dz);
}

#if GATES * SIZE <= MOST_THREADS

// A matrix that a block multiplies many vectors by. A thread has a SHARE of one column, of which it
// keeps the start in registers. The rest then fits in the cache.
template <int depth, int width>
struct Matrix {
    static constexpr int PARTS = MOST_THREADS / width, SHARE = (depth + PARTS - 1) / PARTS;
    static constexpr int KEPT = SHARE < 96 / sizeof(real) ? SHARE : 96 / sizeof(real);
    static constexpr int PADDED = PARTS * SHARE;
    const real* column;
    int first;
    real kept[KEPT];

    __device__ Matrix(const real* values)
        : column(values + threadIdx.x % width), first(threadIdx.x / width % PARTS * SHARE) {
#pragma unroll
        for (int k = 0; k < KEPT; ++k) kept[k] = element(first + k);
    }

    __device__ real element(int row) const {
        return PADDED == depth || row < depth ? rounded<DROPPED>(column[row * width]) : 0;
    }

    // Both are in shared memory. `vector` has zeros up to PADDED, and `result` room for all threads.
    __device__ void multiply(const real* vector, real* result) const {
        __syncthreads();
        real total = 0;
#pragma unroll
        for (int k = 0; k < KEPT; ++k) total += vector[first + k] * kept[k];
#pragma unroll 20
        for (int k = KEPT; k < SHARE; ++k) total += vector[first + k] * element(first + k);
        result[threadIdx.x] = total;
        __syncthreads();
        if (threadIdx.x < width) {
            for (int part = 1; part < PARTS; ++part) total += result[part * width + threadIdx.x];
            result[threadIdx.x] = total;
        }
        __syncthreads();
    }
};

// `transposed` is the weight as [SIZE, WIDTH].
KERNEL all_forward(FORWARD, const real* transposed) {
    const Matrix<SIZE, WIDTH> matrix(transposed);
    alignas(16) __shared__ real hidden[Matrix<SIZE, WIDTH>::PADDED], recalled[MOST_THREADS];
    const int n = blockIdx.x, j = threadIdx.x;
    ACROSS(k, matrix.PADDED) hidden[k] = k < SIZE ? rounded<DROPPED>(first_hidden[n * SIZE + k]) : 0;
    for (whole t = 0; t < steps; ++t) {
        matrix.multiply(hidden, recalled);
        if (j < SIZE) hidden[j] = rounded<DROPPED>(advance(THE_FORWARD, n, t, j, recalled));
    }
}

// `last_returned` [n, SIZE] is what reaches the first hidden state through the weight.
KERNEL all_back(BACKWARD, const real* weight, real* last_returned) {
    const Matrix<WIDTH, SIZE> matrix(weight);
    alignas(16) __shared__ real dgates[Matrix<WIDTH, SIZE>::PADDED], returned[MOST_THREADS];
    const int n = blockIdx.x, j = threadIdx.x;
    ACROSS(k, matrix.PADDED) dgates[k] = 0;
    returned[j] = 0;
    __syncthreads();
    for (whole t = steps - 1; t >= 0; --t) {
        if (j < SIZE) {
            real dz[GATES];
            retreat(THE_BACKWARD, n, t, j, returned[j], dz);
            for (int k = 0; k < GATES; ++k) dgates[k * SIZE + j] = rounded<DROPPED>(dz[k]);
        }
        matrix.multiply(dgates, returned);
    }
    if (j < SIZE) last_returned[n * SIZE + j] = returned[j];
}

#endif
