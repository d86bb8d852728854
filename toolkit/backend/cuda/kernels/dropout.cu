// Dropout that draws its mask as it goes.
KERNEL drop(const real* x, MASK, whole size, real* y) {
    const Mask mask = THE_MASK;
    EACH(i, size) y[i] = x[i] * mask[i];
}
