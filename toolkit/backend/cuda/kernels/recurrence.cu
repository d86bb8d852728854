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
    real* states, real* before, real* gates, whole examples, whole steps
#define THE_FORWARD inputs, bias, first_hidden, first_cell, states, before, gates, examples, steps

// One unit's step. `recalled` is the example's last hidden state times the weight.
__device__ inline real advance(FORWARD, whole n, whole t, int j, const real* recalled) {
    const whole row = n * steps + t, at = row * SIZE + j;
    const real* given = inputs + row * WIDTH + j;
    const real previous = t ? states[at - SIZE] : first_hidden[n * SIZE + j];
    real z[4] = {}, hidden;
    if constexpr (GATES == 4) {
        real* cell = states + examples * steps * SIZE + at;
        for (int k = 0; k < 4; ++k) z[k] = given[k * SIZE] + recalled[k * SIZE + j];
        for (int k = 0; k < 4; ++k) z[k] = k == 2 ? tanh(z[k]) : logistic(z[k]);
        const real next = z[1] * (t ? cell[-SIZE] : first_cell[n * SIZE + j]) + z[0] * z[2];
        *cell = next, hidden = z[3] * tanh(next);
    } else {
        for (int k = 0; k < 2; ++k) {
            z[k] = logistic(given[k * SIZE] + (recalled[k * SIZE + j] + bias[k * SIZE + j]));
        }
        z[3] = recalled[2 * SIZE + j] + bias[2 * SIZE + j];
        z[2] = tanh(given[2 * SIZE] + z[0] * z[3]);
        hidden = z[2] + z[1] * (previous - z[2]);
    }
    for (int k = 0; k < 4; ++k) gates[(row * 4 + k) * SIZE + j] = z[k];
    before[at] = previous;
    return states[at] = hidden;
}

// `drecalled` is the gradient of the product with the weight. For an LSTM it is `dinputs` itself.
// `carried` [n, SIZE] is what passes to the step before besides that: the gradient of an LSTM's
// cell, or the share of a GRU's state that is kept.
#define BACKWARD \
    const real* dstates, const real* first_cell, const real* states, const real* before, \
    const real* gates, real* dinputs, real* drecalled, real* carried, whole examples, whole steps
#define THE_BACKWARD \
    dstates, first_cell, states, before, gates, dinputs, drecalled, carried, examples, steps

// One unit's step back. `returned` comes from the next step, through the weight.
__device__ inline void retreat(BACKWARD, whole n, whole t, int j, real returned, real (&dz)[GATES]) {
    const whole row = n * steps + t, at = row * SIZE + j;
    const real kept = t + 1 < steps ? carried[n * SIZE + j] : 0;
    real z[4], dhidden = dstates[at] + returned;
    for (int k = 0; k < 4; ++k) z[k] = gates[(row * 4 + k) * SIZE + j];
    if constexpr (GATES == 4) {
        const whole cell = examples * steps * SIZE + at;
        const real squashed = tanh(states[cell]);
        const real previous = t ? states[cell - SIZE] : first_cell[n * SIZE + j];
        const real dcell = kept + dstates[cell] + dhidden * z[3] * (1 - squashed * squashed);
        dz[0] = dcell * z[2] * z[0] * (1 - z[0]);
        dz[1] = dcell * previous * z[1] * (1 - z[1]);
        dz[2] = dcell * z[0] * (1 - z[2] * z[2]);
        dz[GATES - 1] = dhidden * squashed * z[3] * (1 - z[3]);
        carried[n * SIZE + j] = dcell * z[1];
    } else {
        dhidden += kept;
        const real dnew = dhidden * (1 - z[1]) * (1 - z[2] * z[2]);
        dz[0] = dnew * z[3] * z[0] * (1 - z[0]);
        dz[1] = dhidden * (before[at] - z[2]) * z[1] * (1 - z[1]);
        dz[2] = dnew * z[0];
        carried[n * SIZE + j] = dhidden * z[1];
        for (int k = 0; k < 3; ++k) dinputs[row * WIDTH + k * SIZE + j] = k < 2 ? dz[k] : dnew;
    }
    for (int k = 0; k < GATES; ++k) drecalled[row * WIDTH + k * SIZE + j] = dz[k];
}

KERNEL step_forward(FORWARD, whole t, const real* recalled) {
    EACH(i, examples * SIZE) advance(THE_FORWARD, i / SIZE, t, i % SIZE, recalled + i / SIZE * WIDTH);
}

// `returned` is null at the last step.
KERNEL step_back(BACKWARD, whole t, const real* returned) {
    real dz[GATES];
    EACH(i, examples * SIZE) retreat(THE_BACKWARD, i / SIZE, t, i % SIZE, returned ? returned[i] : 0, dz);
}
