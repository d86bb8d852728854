// Rope, for x [N, length, heads, 2·half]. Only the first `turned` heads are rotated.
// `table` is [cosine and sine, length, half].
KERNEL rotate(const real* x, const real* table, double sign, whole pairs, whole length, whole heads,
              whole turned, whole half, real* y) {
    EACH(i, pairs) {
        const whole j = i % half, row = i / half, at = 2 * half * row + j;
        const real* own = table + row / heads % length * half + j;
        const real cosine = own[0], sine = real(sign) * own[length * half];
        const real low = x[at], high = x[at + half];
        const bool turns = row % heads < turned;
        y[at] = turns ? low * cosine - high * sine : low;
        y[at + half] = turns ? high * cosine + low * sine : high;
    }
}

// An embedding: rows of a table, by indices that may count from its end.
// An index that is out of range is noted, and gives NaN.
KERNEL take_rows(const real* table, const whole* indices, whole length, word* note, whole code,
                 whole size, whole width, real* y) {
    EACH(i, size) {
        const whole index = indices[i / width], row = index < 0 ? index + length : index;
        const bool is_inside = row >= 0 && row < length;
        if (!is_inside) note_out_of_range(note, code, index);
        y[i] = is_inside ? table[row * width + i % width] : real(ENDLESS * 0);
    }
}

// Its gradient. A warp owns a stretch of one row of the table. It looks through all indices, and
// adds the rows that name its own in their order, so nothing is sorted and no two threads collide.
constexpr int STRETCH = 4;

KERNEL add_rows(const real* __restrict__ rows, const whole* __restrict__ indices, whole count,
                whole length, whole width, real* __restrict__ table, whole stretches, whole,
                whole team_size) {
    const Team team(team_size);
    const whole across = stretches / length;
    ROWS(team, i, stretches) {
        const whole own = i / across, first = i % across * STRETCH * WARP + team.member;
        real totals[STRETCH] = {};
        for (whole start = 0; start < count; start += WARP) {
            const whole index = start + team.member < count ? indices[start + team.member] : length;
            unsigned matches = __ballot_sync(ALL_LANES, index == own || index == own - length);
            for (; matches; matches &= matches - 1) {
                const real* row = rows + (start + __ffs(matches) - 1) * width;
                for (int k = 0; k < STRETCH; ++k) {
                    if (first + k * WARP < width) totals[k] += row[first + k * WARP];
                }
            }
        }
        for (int k = 0; k < STRETCH; ++k) {
            if (first + k * WARP < width) table[own * width + first + k * WARP] = totals[k];
        }
    }
}

// The gradient of packed heads [N, length, heads + 2·groups, size], from `attend_back`'s. The query
// heads of a group are summed, and queries and keys rotated back unless `table` is null.
KERNEL pack_gradients(const real* dquery, const real* dkey, const real* dvalue, const real* table,
                      whole count, whole length, whole heads, whole groups, whole size,
                      real* dpacked) {
    const whole half = size / 2;
    EACH(i, count) {
        const whole j = i % size, packed = heads + 2 * groups, head = i / size % packed;
        const whole position = i / size / packed, repeats = head < heads ? 1 : heads / groups;
        const real* own = head < heads ? dquery : head < heads + groups ? dkey : dvalue;
        own += (position * heads + (head < heads ? head : (head - heads) % groups * repeats)) * size;
        const auto summed = [&](whole column) {
            real total = 0;
            for (whole k = 0; k < repeats; ++k) total += own[k * size + column];
            return total;
        };
        real found = summed(j);
        if (table && head < heads + groups) {
            const real* angle = table + position % length * half + j % half;
            const real partner = j < half ? summed(j + half) : -summed(j - half);
            found = found * angle[0] + partner * angle[length * half];
        }
        dpacked[i] = found;
    }
}
