// Dropout that draws its mask as it goes.
KERNEL drop(const real* x, MASK, int64 size, real* y) {
    const Mask mask = THE_MASK;
    GRID_STRIDE(i, size) y[i] = x[i] * mask[i];
}
