// The table models: piecewise-linear embeddings, and the members of an ensemble.

// A number, held within its column's edges. A NaN stays.
__device__ inline real held_within(real x, const real* edges, int64 bins) {
    return x < edges[0] ? edges[0] : x > edges[bins] ? edges[bins] : x;
}

// The share of a bin that lies below a number.
__device__ inline real share_of(real held, const real* edges, int64 bin) {
    const real width = edges[bin + 1] - edges[bin];
    const real share = (held - edges[bin]) / (width > 0 ? width : 1);
    return share < 0 ? 0 : share > 1 ? 1 : share;
}

// From x [rows, columns] to y [rows, columns, size].
KERNEL embed(const real* x, const real* all_edges, const real* rises, const real* slope,
             const real* bias, int64 count, int64 columns, int64 bins, int64 size, real* y) {
    GRID_STRIDE(i, count) {
        const int64 own = i % (columns * size), column = own / size;
        const real* edges = all_edges + column * (bins + 1);
        const real held = held_within(x[i / size], edges, bins);
        real total = 0;
        for (int64 bin = 0; bin < bins; ++bin) {
            total += share_of(held, edges, bin) * rises[(column * bins + bin) * size + own % size];
        }
        y[i] = total + held * slope[own] + bias[own];
    }
}

// What is summed over the rows is [columns, bins + 2, size]: the rises, the slope and the bias.
KERNEL embed_back(const real* dy, const real* x, const real* all_edges, int64 columns, int64 bins,
                  int64 size, real* drises, real* dslope, real* dbias, COLUMNS) {
    THE_COLUMNS.sum<1>(
        [&](int64 i, int64 j, double* totals) {
            const int64 column = j / size / (bins + 2), bin = j / size % (bins + 2);
            const real* edges = all_edges + column * (bins + 1);
            const real held = held_within(x[i * columns + column], edges, bins);
            const real factor = bin < bins ? share_of(held, edges, bin) : bin == bins ? held : 1;
            totals[0] += factor * dy[(i * columns + column) * size + j % size];
        },
        [&](int64 j, const double* totals) {
            const int64 column = j / size / (bins + 2), bin = j / size % (bins + 2);
            if (bin < bins) drises[(column * bins + bin) * size + j % size] = totals[0];
            else (bin == bins ? dslope : dbias)[column * size + j % size] = totals[0];
        });
}

// The gradients of x [rows, 1, size] times `scale` [members, size]. The first blocks sum over the
// rows for the scale, and the others over the members for x.
KERNEL spread_back(const real* dy, const real* x, const real* scale, int64 size, real* dx,
                   real* dscale, COLUMNS) {
    const int64 summing = THE_COLUMNS.blocks();
    if (blockIdx.x < summing) {
        return THE_COLUMNS.sum<1>(
            [&](int64 i, int64 j, double* totals) {
                totals[0] += dy[i * width + j] * x[i * size + j % size];
            },
            [&](int64 j, const double* totals) { dscale[j] = totals[0]; });
    }
    const int64 i = (blockIdx.x - summing) * blockDim.x + threadIdx.x;
    if (i >= rows * size) return;
    real total = 0;
    for (int64 j = i % size; j < width; j += size) total += dy[i / size * width + j] * scale[j];
    dx[i] = total;
}

// dropout(relu(z·scale + bias))·after, where `after` may be null.
KERNEL finish_members(const real* z, const real* scale, const real* bias, const real* after, MASK,
                      int64 count, int64 width, real* y) {
    const Mask mask = THE_MASK;
    GRID_STRIDE(i, count) {
        const int64 j = i % width;
        const real u = z[i] * scale[j] + bias[j];
        y[i] = (u <= 0 ? 0 : u) * mask[i] * (after ? after[j] : 1);
    }
}

KERNEL finish_members_back(const real* dy, const real* z, const real* scale, const real* bias,
                           const real* after, MASK, real* dz, real* dscale, real* dbias,
                           real* dafter, COLUMNS) {
    const Mask mask = THE_MASK;
    THE_COLUMNS.sum<2>(
        [&](int64 i, int64 j, double* totals) {
            const int64 at = i * width + j;
            const real own = z[at], passed = own * scale[j] + bias[j] <= 0 ? 0 : dy[at] * mask[at];
            dz[at] = passed * (after ? after[j] : 1) * scale[j];
            totals[0] += passed * own, totals[1] += passed;
        },
        [&](int64 j, const double* totals) {
            const real factor = after ? after[j] : 1;
            dscale[j] = totals[0] * factor, dbias[j] = totals[1] * factor;
            if (dafter) dafter[j] = totals[0] * scale[j] + totals[1] * bias[j];
        });
}
