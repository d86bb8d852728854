// Kernels that take a softmax over each row, with a thread group for each.

// The largest of the first `count` values, and the sum of e^((value − largest)·scale).
__device__ inline void peak_and_total(const ThreadGroup& group, const real* z, int64 count,
                                      real scale, real& peak, real& total) {
    peak = -INF, total = 0;
    ALONG(group, j, count) peak = fmax(peak, z[j]);
    peak = group.max(peak);
    ALONG(group, j, count) total += exp((z[j] - peak) * scale);
    total = group.sum(total);
}

// Each row's loss and its gradient for the logits, and their `sum` unless that is null.
// A label that is out of range is noted, and gives NaN.
KERNEL cross_entropy(const real* logits, const int64* labels, int64 ignored, uint64* note,
                     int64 code, real* losses, real* dlogits, real* sum, int64 rows, int64 classes,
                     GROUPS) {
    const ThreadGroup group = THE_GROUP;
    ROWS(group, i, rows) {
        const real* z = logits + i * classes;
        real* dz = dlogits + i * classes;
        const int64 label = labels[i];
        if (label < 0 || label >= classes || label == ignored) {
            const real nothing = label == ignored ? 0 : NOT_A_NUMBER;
            if (label != ignored) note_out_of_range(note, code, label);
            ALONG(group, j, classes) dz[j] = nothing;
            if (group.rank == 0) losses[i] = nothing;
            continue;
        }
        real peak, total;
        peak_and_total(group, z, classes, 1, peak, total);
        ALONG(group, j, classes) dz[j] = exp(z[j] - peak) / total - (j == label);
        if (group.rank == 0) losses[i] = log(total) - (z[label] - peak);
    }
    if (sum && is_last_block(0, gridDim.x)) {
        double total = 0;
        BLOCK_STRIDE(i, rows) total += __ldcg(losses + i);
        total = block_reduce<false>(total);
        if (threadIdx.x == 0) *sum = total;
    }
}

KERNEL log_softmax(const real* xs, real* ys, int64 rows, int64 width, GROUPS) {
    const ThreadGroup group = THE_GROUP;
    ROWS(group, i, rows) {
        const real* x = xs + i * width;
        real peak, total;
        peak_and_total(group, x, width, 1, peak, total);
        ALONG(group, j, width) ys[i * width + j] = x[j] - peak - log(total);
    }
}

KERNEL log_softmax_back(const real* dys, const real* ys, real* dxs, int64 rows, int64 width,
                        GROUPS) {
    const ThreadGroup group = THE_GROUP;
    ROWS(group, i, rows) {
        const real *dy = dys + i * width, *y = ys + i * width;
        real total = 0;
        ALONG(group, j, width) total += dy[j];
        total = group.sum(total);
        ALONG(group, j, width) dxs[i * width + j] = dy[j] - exp(y[j]) * total;
    }
}

// The softmax of attention scores.
// They are matrices of `height` rows, in which each query has `repeats` consecutive rows.
KERNEL weigh(const real* scores, double scale, int64 height, int64 repeats, int64 causal,
             real* weights, int64 rows, int64 keys, GROUPS) {
    const ThreadGroup group = THE_GROUP;
    ROWS(group, i, rows) {
        const real* z = scores + i * keys;
        const int64 seen = causal ? i % height / repeats + keys - height / repeats + 1 : keys;
        real peak, total;
        peak_and_total(group, z, seen, scale, peak, total);
        ALONG(group, j, keys) {
            weights[i * keys + j] = (j < seen ? exp((z[j] - peak) * real(scale)) : 0) / total;
        }
    }
}

// The scores' gradient, from that of the weights.
KERNEL weigh_back(const real* dweights, const real* weights, double scale, real* gradients,
                  int64 rows, int64 keys, GROUPS) {
    const ThreadGroup group = THE_GROUP;
    ROWS(group, i, rows) {
        const real *dy = dweights + i * keys, *y = weights + i * keys;
        real along = 0;
        ALONG(group, j, keys) along += dy[j] * y[j];
        along = group.sum(along);
        ALONG(group, j, keys) gradients[i * keys + j] = real(scale) * y[j] * (dy[j] - along);
    }
}

// For attention's backward pass: the product of each query's result with its gradient.
KERNEL attention_delta(const real* dresult, const real* result, real* deltas, int64 rows,
                       int64 width, GROUPS) {
    const ThreadGroup group = THE_GROUP;
    ROWS(group, i, rows) {
        real total = 0;
        ALONG(group, j, width) total += dresult[i * width + j] * result[i * width + j];
        total = group.sum(total);
        if (group.rank == 0) deltas[i] = total;
    }
}
