// All steps of a small recurrent layer in one launch. It follows recurrence.cu. A block takes an
// example, and multiplies by the weight itself. Macro: the bits of a factor that are DROPPED.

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

    // Both are in shared memory. `vector` has zeros up to PADDED, and `result` room for all
    // threads.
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
    alignas(16) __shared__ real hidden[Matrix<SIZE, WIDTH>::PADDED], projected[MOST_THREADS];
    const int n = blockIdx.x, j = threadIdx.x;
    BLOCK_STRIDE(k, matrix.PADDED)
        hidden[k] = k < SIZE ? rounded<DROPPED>(first_hidden[n * SIZE + k]) : 0;
    for (int64 t = 0; t < steps; ++t) {
        matrix.multiply(hidden, projected);
        if (j < SIZE) hidden[j] = rounded<DROPPED>(cell_forward(THE_FORWARD, n, t, j, projected));
    }
}

// `dfirst` [n, SIZE] is what reaches the first hidden state through the weight.
KERNEL all_back(BACKWARD, const real* weight, real* dfirst) {
    const Matrix<WIDTH, SIZE> matrix(weight);
    alignas(16) __shared__ real dgates[Matrix<WIDTH, SIZE>::PADDED], dnext[MOST_THREADS];
    const int n = blockIdx.x, j = threadIdx.x;
    BLOCK_STRIDE(k, matrix.PADDED) dgates[k] = 0;
    dnext[j] = 0;
    __syncthreads();
    for (int64 t = steps - 1; t >= 0; --t) {
        if (j < SIZE) {
            real dz[GATES];
            cell_backward(THE_BACKWARD, n, t, j, dnext[j], dz);
            for (int k = 0; k < GATES; ++k) dgates[k * SIZE + j] = rounded<DROPPED>(dz[k]);
        }
        matrix.multiply(dgates, dnext);
    }
    if (j < SIZE) dfirst[n * SIZE + j] = dnext[j];
}
