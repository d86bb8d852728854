// CTC by the forward-backward recursion, in float64. A block takes a sample, and its threads share
// the states: the labels, with a blank before, between and after them.

// Stands for log 0, as in the plain code.
#define NEVER -1e30

__device__ inline double log_sum(double a, double b, double c) {
    const double peak = fmax(a, fmax(b, c));
    return peak + log(exp(a - peak) + exp(b - peak) + exp(c - peak));
}

// Each sample's loss, and its gradient for the log-probabilities, which starts as zeros. A sample's
// `scratch` is [steps + 3, 2·room + 1]. A label or a length that is out of range is noted, and
// gives NaN.
KERNEL ctc_loss(const real* all_log_probs, const int64* all_labels, const int64* all_frames,
             const int64* lengths, int64 blank, double if_impossible, int64 steps, int64 classes,
             int64 room, uint64* note, int64 label_code, int64 frames_code, int64 length_code,
             double* scratch, real* losses, real* all_gradients) {
    __shared__ bool is_valid;
    const int64 n = blockIdx.x, frames = all_frames[n], length = lengths[n], count = 2 * length + 1;
    const int64* labels = all_labels + n * room;
    const real* log_probs = all_log_probs + n * steps * classes;
    real* gradients = all_gradients + n * steps * classes;
    if (threadIdx.x == 0) {
        const bool has_frames = frames >= 0 && frames <= steps;
        is_valid = has_frames && length >= 0 && length <= room;
        if (!has_frames) note_out_of_range(note, frames_code, frames);
        else if (!is_valid) note_out_of_range(note, length_code, length);
        for (int64 k = 0; is_valid && k < length; ++k) {
            is_valid = labels[k] >= 0 && labels[k] < classes && labels[k] != blank;
            if (!is_valid) note_out_of_range(note, label_code, labels[k]);
        }
        losses[n] = NOT_A_NUMBER;
    }
    __syncthreads();
    if (!is_valid) return;

    const auto class_of = [&](int64 s) { return s % 2 ? labels[s / 2] : blank; };
    // A path may jump over a blank, unless the labels on both sides of it are the same.
    const auto jumps_to = [&](int64 s) { return s >= 2 && class_of(s) != class_of(s - 2); };
    const auto emitted = [&](int64 t, int64 s) {
        const double value = log_probs[t * classes + class_of(s)];
        return value < NEVER ? NEVER : value;
    };
    // Row t of `alphas` is for t frames. The betas take turns in the two rows after the last.
    double* alphas = scratch + n * (steps + 3) * (2 * room + 1);
    const auto betas = [&](int64 t) { return alphas + (frames + 1 + t % 2) * count; };
    BLOCK_STRIDE(s, count) alphas[s] = s ? NEVER : 0, betas(frames)[s] = s + 2 >= count ? 0 : NEVER;
    for (int64 t = 0; t < frames; ++t) {
        __syncthreads();
        const double* old = alphas + t * count;
        BLOCK_STRIDE(s, count) {
            const double reached =
                log_sum(old[s], s ? old[s - 1] : NEVER, jumps_to(s) ? old[s - 2] : NEVER);
            alphas[(t + 1) * count + s] = reached + emitted(t, s);
        }
    }
    __syncthreads();
    const double* last = alphas + frames * count;
    const double total = log_sum(last[count - 1], length ? last[count - 2] : NEVER, NEVER);
    if (threadIdx.x == 0) losses[n] = total < NEVER / 2 ? if_impossible : -total;
    if (total < NEVER / 2) return;

    // Each alpha becomes the share of all paths that visit its state.
    for (int64 t = frames; t > 0; --t) {
        __syncthreads();
        const double* beta = betas(t);
        const auto on = [&](int64 s) { return s < count ? beta[s] + emitted(t - 1, s) : NEVER; };
        BLOCK_STRIDE(s, count) {
            alphas[t * count + s] = exp(alphas[t * count + s] + beta[s] - total);
            const bool jumps = s + 2 < count && jumps_to(s + 2);
            betas(t - 1)[s] = log_sum(on(s), on(s + 1), jumps ? on(s + 2) : NEVER);
        }
    }
    __syncthreads();
    // A thread adds up one frame, so that a class that repeats is summed in order.
    BLOCK_STRIDE(t, frames) {
        for (int64 s = 0; s < count; ++s) {
            gradients[t * classes + class_of(s)] -= real(alphas[(t + 1) * count + s]);
        }
    }
}
