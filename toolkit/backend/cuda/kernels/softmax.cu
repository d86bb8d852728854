// Kernels that take a softmax over each row, with a team of threads for each.

// The largest of the first `count` values, and the sum of e^((value − largest)·scale).
__device__ inline void peak_and_total(const Team& team, const real* z, whole count, real scale,
                                      real& peak, real& total) {
    peak = -ENDLESS, total = 0;
    ALONG(team, j, count) peak = fmax(peak, z[j]);
    peak = team.max(peak);
    ALONG(team, j, count) total += exp((z[j] - peak) * scale);
    total = team.sum(total);
}

// Each row's loss and its gradient for the logits, and their `sum` unless that is null.
// A label that is out of range is noted, and gives NaN.
KERNEL cross_entropy(const real* logits, const whole* labels, whole ignored, word* note, whole code,
                     real* losses, real* dlogits, real* sum, whole rows, whole classes,
                     whole team_size) {
    const Team team(team_size);
    ROWS(team, i, rows) {
        const real* z = logits + i * classes;
        real* dz = dlogits + i * classes;
        const whole label = labels[i];
        if (label < 0 || label >= classes || label == ignored) {
            const real nothing = label == ignored ? 0 : ENDLESS * 0;
            if (label != ignored) note_out_of_range(note, code, label);
            ALONG(team, j, classes) dz[j] = nothing;
            if (team.member == 0) losses[i] = nothing;
            continue;
        }
        real peak, total;
        peak_and_total(team, z, classes, 1, peak, total);
        ALONG(team, j, classes) dz[j] = exp(z[j] - peak) / total - (j == label);
        if (team.member == 0) losses[i] = log(total) - (z[label] - peak);
    }
    if (sum && is_last_block(0, gridDim.x)) {
        double total = 0;
        ACROSS(i, rows) total += __ldcg(losses + i);
        total = across_block<false>(total);
        if (threadIdx.x == 0) *sum = total;
    }
}

KERNEL log_softmax(const real* xs, real* ys, whole rows, whole width, whole team_size) {
    const Team team(team_size);
    ROWS(team, i, rows) {
        const real* x = xs + i * width;
        real peak, total;
        peak_and_total(team, x, width, 1, peak, total);
        ALONG(team, j, width) ys[i * width + j] = x[j] - peak - log(total);
    }
}

KERNEL log_softmax_back(const real* dys, const real* ys, real* dxs, whole rows, whole width,
                        whole team_size) {
    const Team team(team_size);
    ROWS(team, i, rows) {
        const real *dy = dys + i * width, *y = ys + i * width;
        real total = 0;
        ALONG(team, j, width) total += dy[j];
        total = team.sum(total);
        ALONG(team, j, width) dxs[i * width + j] = dy[j] - exp(y[j]) * total;
    }
}

// The softmax of attention scores.
// They are matrices of `height` rows, in which each query has `repeats` rows in a run.
KERNEL weigh(const real* scores, double scale, whole height, whole repeats, whole causal,
             real* weights, whole rows, whole keys, whole team_size) {
    const Team team(team_size);
    ROWS(team, i, rows) {
        const real* z = scores + i * keys;
        const whole seen = causal ? i % height / repeats + keys - height / repeats + 1 : keys;
        real peak, total;
        peak_and_total(team, z, seen, scale, peak, total);
        ALONG(team, j, keys) {
            weights[i * keys + j] = (j < seen ? exp((z[j] - peak) * real(scale)) : 0) / total;
        }
    }
}

// The scores' gradient, from that of the weights.
KERNEL weigh_back(const real* dweights, const real* weights, double scale, real* gradients,
                  whole rows, whole keys, whole team_size) {
    const Team team(team_size);
    ROWS(team, i, rows) {
        const real *dy = dweights + i * keys, *y = weights + i * keys;
        real along = 0;
        ALONG(team, j, keys) along += dy[j] * y[j];
        along = team.sum(along);
        ALONG(team, j, keys) gradients[i * keys + j] = real(scale) * y[j] * (dy[j] - along);
    }
}

// For attention's backward pass: the product of each query's result with its gradient.
KERNEL overlap(const real* dresult, const real* result, real* overlaps, whole rows, whole width,
               whole team_size) {
    const Team team(team_size);
    ROWS(team, i, rows) {
        real total = 0;
        ALONG(team, j, width) total += dresult[i * width + j] * result[i * width + j];
        total = team.sum(total);
        if (team.member == 0) overlaps[i] = total;
    }
}
