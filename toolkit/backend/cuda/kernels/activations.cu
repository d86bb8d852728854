// The kernels around an activation. They follow its `value(z)` and `gradient(dy, z, y)`, which are
// printed from its formulas. A bias may be null. Macro: the bits of a factor that are DROPPED.

KERNEL activate(const real* x, const real* bias, int64 size, int64 width, real* y) {
    GRID_STRIDE(i, size) y[i] = value(bias ? x[i] + bias[i % width] : x[i]);
}

KERNEL activate_back(const real* dy, const real* x, const real* y, int64 size, real* dx) {
    GRID_STRIDE(i, size) dx[i] = gradient(dy[i], x[i], y[i]);
}

// The same, with a bias and its gradient. `dx` is null if it would equal `dy`.
KERNEL activate_back_and_sum(const real* __restrict__ dy, const real* __restrict__ x,
                             const real* __restrict__ bias, const real* __restrict__ y,
                             real* __restrict__ dx, real* dbias, COLUMNS) {
    THE_COLUMNS.sum<1>(
        [&](int64 i, int64 j, double* totals) {
            const int64 at = i * width + j;
            const real dz = gradient(dy[at], x[at] + bias[j], y[at]);
            if (dx) dx[at] = dz;
            totals[0] += dz;
        },
        [&](int64 j, const double* totals) { dbias[j] = totals[0]; });
}

// A whole dense layer, for products so small that a second launch would take longer than they do.
// z = x·weightᵀ is kept for the gradient. A block makes a square of the result.
constexpr int SIDE = 16, SLICE = 64;

KERNEL small_dense(const real* x, const real* weight, const real* bias, int64 rows, int64 depth,
                   int64 width, real* z, real* y) {
    __shared__ real inputs[SIDE][SLICE + 1], weights[SIDE][SLICE + 1];
    const unsigned across = (width + SIDE - 1) / SIDE;
    const int64 top = int64(blockIdx.x / across) * SIDE, left = blockIdx.x % across * SIDE;
    const int row = threadIdx.x / SIDE, column = threadIdx.x % SIDE;
    real total = 0;
    for (int64 first = 0; first < depth; first += SLICE) {
#pragma unroll
        for (int k = column; k < SLICE; k += SIDE) {
            const int64 at = first + k;
            const bool has_row = top + row < rows, has_column = left + row < width;
            inputs[row][k] = has_row && at < depth ? x[(top + row) * depth + at] : 0;
            weights[row][k] = has_column && at < depth ? weight[(left + row) * depth + at] : 0;
        }
        __syncthreads();
        const int count = depth - first < SLICE ? depth - first : SLICE;
#pragma unroll 8
        for (int k = 0; k < count; ++k) {
            total += rounded<DROPPED>(inputs[row][k]) * rounded<DROPPED>(weights[column][k]);
        }
        __syncthreads();
    }
    if (top + row < rows && left + column < width) {
        const int64 at = (top + row) * width + left + column;
        z[at] = total, y[at] = value(bias ? total + bias[left + column] : total);
    }
}

// Each row of u has `width` gates, then as many values.
KERNEL gate(const real* u, int64 size, int64 width, real* y) {
    GRID_STRIDE(i, size) {
        const int64 at = i + i / width * width;
        y[i] = value(u[at]) * u[at + width];
    }
}

KERNEL gate_back(const real* dy, const real* u, int64 size, int64 width, real* du) {
    GRID_STRIDE(i, size) {
        const int64 at = i + i / width * width;
        const real gate = u[at], linear = u[at + width], given = dy[i], opened = value(gate);
        du[at] = gradient(given * linear, gate, opened);
        du[at + width] = given * opened;
    }
}
