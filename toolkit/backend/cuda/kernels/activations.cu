// The kernels around an activation. They follow its `value(z)` and `gradient(dy, z, y)`, which are
// printed from its formulas. A bias may be null.

KERNEL activate(const real* x, const real* bias, whole size, whole width, real* y) {
    EACH(i, size) y[i] = value(bias ? x[i] + bias[i % width] : x[i]);
}

KERNEL activate_back(const real* dy, const real* x, const real* bias, const real* y, whole size,
                     whole width, real* dx) {
    EACH(i, size) dx[i] = gradient(dy[i], bias ? x[i] + bias[i % width] : x[i], y[i]);
}

// The same, with the bias's gradient. `dx` is null if it would equal `dy`.
KERNEL activate_back_and_sum(const real* __restrict__ dy, const real* __restrict__ x,
                             const real* __restrict__ bias, const real* __restrict__ y,
                             real* __restrict__ dx, real* dbias, COLUMNS) {
    THE_COLUMNS.sum<1>(
        [&](whole i, whole j, double* totals) {
            const whole at = i * width + j;
            const real dz = gradient(dy[at], x[at] + bias[j], y[at]);
            if (dx) dx[at] = dz;
            totals[0] += dz;
        },
        [&](whole j, const double* totals) { dbias[j] = totals[0]; });
}

// A whole dense layer, for products so small that a second launch would take longer than they do.
// z = x·weightᵀ is kept for the gradient. A block makes a square of the result.
constexpr int SIDE = 16, SLICE = 64;

KERNEL small_dense(const real* x, const real* weight, const real* bias, whole rows, whole depth,
                   whole width, real* z, real* y) {
    __shared__ real inputs[SIDE][SLICE + 1], weights[SIDE][SLICE + 1];
    const unsigned across = (width + SIDE - 1) / SIDE;
    const whole top = whole(blockIdx.x / across) * SIDE, left = blockIdx.x % across * SIDE;
    const int row = threadIdx.x / SIDE, column = threadIdx.x % SIDE;
    real total = 0;
    for (whole first = 0; first < depth; first += SLICE) {
#pragma unroll
        for (int k = column; k < SLICE; k += SIDE) {
            const whole at = first + k;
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
        const whole at = (top + row) * width + left + column;
        z[at] = total, y[at] = value(bias ? total + bias[left + column] : total);
    }
}

// Each row of u has `width` gates, then as many values.
KERNEL gate(const real* u, whole size, whole width, real* y) {
    EACH(i, size) {
        const whole at = i + i / width * width;
        y[i] = value(u[at]) * u[at + width];
    }
}

KERNEL gate_back(const real* dy, const real* u, whole size, whole width, real* du) {
    EACH(i, size) {
        const whole at = i + i / width * width;
        const real gate = u[at], linear = u[at + width], given = dy[i], opened = value(gate);
        du[at] = gradient(given * linear, gate, opened);
        du[at + width] = given * opened;
    }
}
