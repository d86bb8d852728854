// Sums, rounding and checks of whole arrays.

// The sum of x [outer, rows, inner] over its rows, times `scale`. The width is outer·inner.
KERNEL sum_rows(const real* x, int64 inner, double scale, real* y, COLUMNS) {
    THE_COLUMNS.sum<1>(
        [&](int64 i, int64 j, double* totals) {
            totals[0] += x[(j / inner * rows + i) * inner + j % inner];
        },
        [&](int64 j, const double* totals) { y[j] = totals[0] * scale; });
}

KERNEL to_bfloat16(const float* __restrict__ x, int64 size, unsigned short* __restrict__ y) {
#pragma unroll 4
    GRID_STRIDE(i, size) y[i] = __float_as_uint(rounded<16>(x[i])) >> 16;
}

KERNEL check_range(const int64* values, int64 size, int64 low, int64 high, uint64* note,
                   int64 code) {
    GRID_STRIDE(i, size)
        if (values[i] < low || values[i] >= high) note_out_of_range(note, code, values[i]);
}
