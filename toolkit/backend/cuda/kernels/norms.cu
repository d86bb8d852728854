// Norms over rows, with a thread group for each. `moments` has each row's mean and the inverse
// of its standard deviation. The factor is `offset` + weight.
// The weight and the bias may be null.

KERNEL normalize(const real* xs, const real* weight, const real* bias, double offset, double eps,
                 int64 centre, real* ys, real* moments, int64 rows, int64 width, GROUPS) {
    const ThreadGroup group = THE_GROUP;
    ROWS(group, i, rows) {
        const real* x = xs + i * width;
        double total = 0, squares = 0;
        if (centre) ALONG(group, j, width) total += x[j];
        const real mean = centre ? group.sum(total) / width : 0;
        ALONG(group, j, width) squares += (x[j] - mean) * (x[j] - mean);
        const real scale = 1 / sqrt(group.sum(squares) / width + eps);
        ALONG(group, j, width) {
            const real factor = weight ? real(offset) + weight[j] : 1;
            ys[i * width + j] = (x[j] - mean) * scale * factor + (bias ? bias[j] : 0);
        }
        if (group.rank == 0) moments[2 * i] = mean, moments[2 * i + 1] = scale;
    }
}

// The first `summing` blocks make the gradients of the weight and the bias, and the others that of
// x.
KERNEL normalize_back(const real* dys, const real* xs, const real* weight, double offset,
                      const real* moments, int64 centre, real* dxs, real* dweight, real* dbias,
                      int64 summing, GROUPS, COLUMNS) {
    if (blockIdx.x < summing) {
        return THE_COLUMNS.sum<2>(
            [&](int64 i, int64 j, double* totals) {
                const int64 at = i * width + j;
                totals[0] += dys[at] * (xs[at] - moments[2 * i]) * moments[2 * i + 1];
                totals[1] += dys[at];
            },
            [&](int64 j, const double* totals) {
                if (dweight) dweight[j] = totals[0];
                if (dbias) dbias[j] = totals[1];
            });
    }
    const ThreadGroup group(group_size, turn, shares, summing);
    ROWS(group, i, rows) {
        const real *dy = dys + i * width, *x = xs + i * width;
        const real mean = moments[2 * i], scale = moments[2 * i + 1];
        const auto dunit = [&](int64 j) {
            return weight ? dy[j] * (real(offset) + weight[j]) : dy[j];
        };
        double total = 0, along = 0;
        ALONG(group, j, width) total += dunit(j), along += dunit(j) * (x[j] - mean) * scale;
        const real shift = centre ? group.sum(total) / width : 0, tilt = group.sum(along) / width;
        ALONG(group, j, width) {
            dxs[i * width + j] = scale * (dunit(j) - shift - (x[j] - mean) * scale * tilt);
        }
    }
}

// Batch norm. `moments` is [3, width]: each channel's mean, variance and unbiased variance.

KERNEL measure_channels(const real* x, double* moments, COLUMNS) {
    THE_COLUMNS.sum<2>(
        // About one of the values, so that a large mean costs the variance no digits.
        [&](int64 i, int64 j, double* totals) {
            const double own = x[i * width + j] - x[j];
            totals[0] += own, totals[1] += own * own;
        },
        [&](int64 j, const double* totals) {
            const double shift = totals[0] / rows, found = totals[1] / rows - shift * shift;
            const double variance = found < 0 ? 0 : found;
            moments[j] = x[j] + shift, moments[width + j] = variance;
            moments[2 * width + j] = variance * (double(rows) / (rows > 1 ? rows - 1 : 1));
        });
}

KERNEL normalize_channels(const real* x, const real* weight, const real* bias,
                          const double* moments, double eps, int64 size, int64 width, real* y) {
    GRID_STRIDE(i, size) {
        const int64 j = i % width;
        const real unit = real(x[i] - moments[j]) / sqrt(real(moments[width + j] + eps));
        y[i] = (weight ? unit * weight[j] : unit) + (bias ? bias[j] : 0);
    }
}

// Also leaves in `terms`, [3, width], what the gradient of x needs of each channel.
KERNEL sum_channels(const real* dy, const real* x, const real* weight, const double* moments,
                    double eps, real* terms, real* dweight, real* dbias, COLUMNS) {
    THE_COLUMNS.sum<2>(
        [&](int64 i, int64 j, double* totals) {
            const double own = dy[i * width + j];
            totals[0] += own, totals[1] += own * (x[i * width + j] - moments[j]);
        },
        [&](int64 j, const double* totals) {
            const double inverse = 1 / sqrt(moments[width + j] + eps);
            if (dweight) dweight[j] = totals[1] * inverse;
            if (dbias) dbias[j] = totals[0];
            terms[j] = weight ? weight[j] * inverse : inverse;
            terms[width + j] = totals[0] / rows;
            terms[2 * width + j] = totals[1] * inverse * inverse / rows;
        });
}

KERNEL normalize_channels_back(const real* dy, const real* x, const double* moments,
                               const real* terms, int64 size, int64 width, real* dx) {
    GRID_STRIDE(i, size) {
        const int64 j = i % width;
        const real centred = x[i] - moments[j];
        dx[i] = terms[j] * (dy[i] - terms[width + j] - centred * terms[2 * width + j]);
    }
}
