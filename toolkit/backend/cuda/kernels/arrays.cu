// Sums, rounding and checks of whole arrays.

// The sum of x [outer, rows, inner] over its rows, times `scale`. The width is outer·inner.
KERNEL sum_rows(const real* x, whole inner, double scale, real* y, COLUMNS) {
    THE_COLUMNS.sum<1>(
        [&](whole i, whole j, double* totals) {
            totals[0] += x[(j / inner * rows + i) * inner + j % inner];
        },
        [&](whole j, const double* totals) { y[j] = totals[0] * scale; });
}

KERNEL to_bfloat16(const float* __restrict__ x, whole size, unsigned short* __restrict__ y) {
#pragma unroll 4
    EACH(i, size) y[i] = __float_as_uint(rounded<16>(x[i])) >> 16;
}

KERNEL check_range(const whole* values, whole size, whole low, whole high, word* note, whole code) {
    EACH(i, size) if (values[i] < low || values[i] >= high) note_out_of_range(note, code, values[i]);
}
