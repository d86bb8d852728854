// A training step's bookkeeping: its batch, its numbers, its loss and the running statistics.
// Macro: AT_ONCE, the entries of a list that one launch takes.

// Copies rows of `bytes` each, by `indices` or else in order, in the widest unit that fits.
template <typename Unit>
__device__ bool copy_as(const void* from, void* to, const int64* indices, int64 rows, int64 bytes) {
    if ((uint64(from) | uint64(to) | bytes) % sizeof(Unit)) return false;
    const int64 width = bytes / sizeof(Unit);
    GRID_STRIDE(i, rows * width) {
        ((Unit*)to)[i] = ((const Unit*)from)[indices ? indices[i / width] * width + i % width : i];
    }
    return true;
}

struct alignas(16) Wide {
    uint64 halves[2];
};

__device__ inline void copy_rows(const void* from, void* to, const int64* indices, int64 rows,
                                 int64 bytes) {
    copy_as<Wide>(from, to, indices, rows, bytes) || copy_as<int>(from, to, indices, rows, bytes)
        || copy_as<char>(from, to, indices, rows, bytes);
}

#define BATCH \
    const void* inputs, void* batch_inputs, int64 input_bytes, const void* targets, \
    void* batch_targets, int64 target_bytes

KERNEL take_batch(BATCH, const int64* indices, int64 rows) {
    copy_rows(inputs, batch_inputs, indices, rows, input_bytes);
    copy_rows(targets, batch_targets, indices, rows, target_bytes);
}

// Numbers from the host travel as a launch's arguments, which costs no upload. For a graph, the
// same launch puts the batch where the graph reads it.
struct Numbers {
    uint64* addresses[AT_ONCE];
    uint64 values[AT_ONCE];
};

KERNEL feed(Numbers numbers, int64 count, BATCH) {
    GRID_STRIDE(i, count) *numbers.addresses[i] = numbers.values[i];
    copy_rows(inputs, batch_inputs, nullptr, 1, input_bytes);
    copy_rows(targets, batch_targets, nullptr, 1, target_bytes);
}

// Adds one term, on one part of a batch, to `row`: the loss, each term's total, each term's count.
// It also gives the `seed` of the backward pass, and halts training if the loss is not finite.
//
// The count is that of the `labels` that are not `ignored`, plus `count`, plus `*stored_count`. A
// graph reads the step from memory, and `*kept` is where it leaves a copy of the row.
KERNEL add_term(const real* value, double factor, double scale, int64 summed, double count,
                const double* stored_count, const int64* labels, int64 ignored, int64 term,
                int64 terms, int64 is_first, double* row, double* const* kept, real* seed,
                int64* halted, int64 step, const int64* stored_step, COLUMNS) {
    THE_COLUMNS.sum<1>(
        [&](int64 i, int64, double* totals) { totals[0] += labels[i] != ignored; },
        [&](int64, const double* totals) {
            const double counted = totals[0] + count + (stored_count ? *stored_count : 0);
            const double weight = scale / (summed || counted == 0 ? 1 : counted);
            const double total = value ? *value * factor : 0;
            for (int64 k = 0; is_first && k <= 2 * terms; ++k) row[k] = 0;
            row[0] += weight * total, row[1 + term] += total, row[1 + terms + term] = counted;
            *seed = weight * factor;
            if (halted && !*halted && !(fabs(row[0]) < INF)) {
                *halted = (stored_step ? *stored_step : step) + 1;
            }
            for (int64 k = 0; kept && k <= 2 * terms; ++k) (*kept)[k] = row[k];
        });
}

// Moves running statistics toward what a batch measured, with a block for each.
struct Moves {
    real* running[AT_ONCE];
    const double* measured[AT_ONCE];
    int64 sizes[AT_ONCE];
    double momenta[AT_ONCE];
};

KERNEL move_statistics(Moves moves, const int64* unless) {
    if (*unless) return;
    const unsigned own = blockIdx.x;
    real* running = moves.running[own];
    BLOCK_STRIDE(j, moves.sizes[own]) {
        running[j] += moves.momenta[own] * (moves.measured[own][j] - running[j]);
    }
}
