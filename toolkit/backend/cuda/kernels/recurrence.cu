// An LSTM (4 GATES) or a GRU (3) with a state of SIZE, for n examples and t steps.
// Each launch here does one step, and cuBLAS multiplies by the weight between them.

constexpr int WIDTH = GATES * SIZE;

__device__ inline real logistic(real z) {
    const real small = exp(z < 0 ? z : -z);
    return (z < 0 ? small : 1) / (1 + small);
}

// `states` is [hidden and cell, n, t, SIZE], and `before` has the hidden state that a step began
// with. `gates` [n, t, 4, SIZE] is what the backward pass needs. A GRU has a bias, and no cell.
#define FORWARD \
    const real* inputs, const real* bias, const real* first_hidden, const real* first_cell, \
    real* states, real* before, real* gates, int64 examples, int64 steps
#define THE_FORWARD inputs, bias, first_hidden, first_cell, states, before, gates, examples, steps

// One unit's step. `projected` is the example's last hidden state times the weight.
__device__ inline real cell_forward(FORWARD, int64 n, int64 t, int j, const real* projected) {
    const int64 row = n * steps + t, at = row * SIZE + j;
    const real* given = inputs + row * WIDTH + j;
    const real previous = t ? states[at - SIZE] : first_hidden[n * SIZE + j];
    real z[4] = {}, hidden;
    if constexpr (GATES == 4) {
        real* cell = states + examples * steps * SIZE + at;
        for (int k = 0; k < 4; ++k) z[k] = given[k * SIZE] + projected[k * SIZE + j];
        for (int k = 0; k < 4; ++k) z[k] = k == 2 ? tanh(z[k]) : logistic(z[k]);
        const real next = z[1] * (t ? cell[-SIZE] : first_cell[n * SIZE + j]) + z[0] * z[2];
        *cell = next, hidden = z[3] * tanh(next);
    } else {
        for (int k = 0; k < 2; ++k) {
            z[k] = logistic(given[k * SIZE] + (projected[k * SIZE + j] + bias[k * SIZE + j]));
        }
        z[3] = projected[2 * SIZE + j] + bias[2 * SIZE + j];
        z[2] = tanh(given[2 * SIZE] + z[0] * z[3]);
        hidden = z[2] + z[1] * (previous - z[2]);
    }
    for (int k = 0; k < 4; ++k) gates[(row * 4 + k) * SIZE + j] = z[k];
    before[at] = previous;
    return states[at] = hidden;
}

// `dprojected` is the gradient of the product with the weight. For an LSTM it is `dinputs` itself.
// `dcarry` [n, SIZE] is what passes to the step before besides that: the gradient of an LSTM's
// cell, or the share of a GRU's state that is kept.
#define BACKWARD \
    const real* dstates, const real* first_cell, const real* states, const real* before, \
    const real* gates, real* dinputs, real* dprojected, real* dcarry, int64 examples, int64 steps
#define THE_BACKWARD \
    dstates, first_cell, states, before, gates, dinputs, dprojected, dcarry, examples, steps

// One unit's step back. `dnext` comes from the next step, through the weight.
__device__ inline void cell_backward(BACKWARD, int64 n, int64 t, int j, real dnext,
                                     real (&dz)[GATES]) {
    const int64 row = n * steps + t, at = row * SIZE + j;
    const real kept = t + 1 < steps ? dcarry[n * SIZE + j] : 0;
    real z[4], dhidden = dstates[at] + dnext;
    for (int k = 0; k < 4; ++k) z[k] = gates[(row * 4 + k) * SIZE + j];
    if constexpr (GATES == 4) {
        const int64 cell = examples * steps * SIZE + at;
        const real squashed = tanh(states[cell]);
        const real previous = t ? states[cell - SIZE] : first_cell[n * SIZE + j];
        const real dcell = kept + dstates[cell] + dhidden * z[3] * (1 - squashed * squashed);
        dz[0] = dcell * z[2] * z[0] * (1 - z[0]);
        dz[1] = dcell * previous * z[1] * (1 - z[1]);
        dz[2] = dcell * z[0] * (1 - z[2] * z[2]);
        dz[GATES - 1] = dhidden * squashed * z[3] * (1 - z[3]);
        dcarry[n * SIZE + j] = dcell * z[1];
    } else {
        dhidden += kept;
        const real dnew = dhidden * (1 - z[1]) * (1 - z[2] * z[2]);
        dz[0] = dnew * z[3] * z[0] * (1 - z[0]);
        dz[1] = dhidden * (before[at] - z[2]) * z[1] * (1 - z[1]);
        dz[2] = dnew * z[0];
        dcarry[n * SIZE + j] = dhidden * z[1];
        for (int k = 0; k < 3; ++k) dinputs[row * WIDTH + k * SIZE + j] = k < 2 ? dz[k] : dnew;
    }
    for (int k = 0; k < GATES; ++k) dprojected[row * WIDTH + k * SIZE + j] = dz[k];
}

KERNEL step_forward(FORWARD, int64 t, const real* projected) {
    GRID_STRIDE(i, examples * SIZE)
        cell_forward(THE_FORWARD, i / SIZE, t, i % SIZE, projected + i / SIZE * WIDTH);
}

// `dnext` is null at the last step.
KERNEL step_back(BACKWARD, int64 t, const real* dnext) {
    real dz[GATES];
    GRID_STRIDE(i, examples * SIZE)
        cell_backward(THE_BACKWARD, i / SIZE, t, i % SIZE, dnext ? dnext[i] : 0, dz);
}
