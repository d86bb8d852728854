// Rope, for x [N, length, heads, 2·half]. `turns` is [cosine and sine, length, half].
KERNEL turn(const real* x, const real* turns, double sign, whole pairs, whole length, whole heads,
            whole half, real* y) {
    EACH(i, pairs) {
        const whole j = i % half, row = i / half, at = 2 * half * row + j;
        const real* own = turns + row / heads % length * half + j;
        const real cosine = own[0], sine = real(sign) * own[length * half];
        const real low = x[at], high = x[at + half];
        y[at] = low * cosine - high * sine;
        y[at + half] = high * cosine + low * sine;
    }
}

// As CuPy's indexing does.
__device__ inline whole wrapped(whole token, whole tokens) {
    return token >= 0 && token < tokens ? token : (token % tokens + tokens) % tokens;
}

// The first position of each token sums all its rows in order, so no two threads add to one place.
KERNEL add_rows(const real* rows, const whole* names, whole count, whole tokens, whole width,
                real* table) {
    ROWS(i, count) {
        const whole token = wrapped(names[i], tokens);
        int earlier = 0;
        ACROSS(k, i) earlier |= wrapped(names[k], tokens) == token;
        if (block_max(earlier)) continue;
        ACROSS(j, width) {
            real total = 0;
            for (whole k = i; k < count; ++k) {
                if (wrapped(names[k], tokens) == token) total += rows[k * width + j];
            }
            table[token * width + j] = total;
        }
    }
}
