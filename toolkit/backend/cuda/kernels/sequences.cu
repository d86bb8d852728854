// Rope, for x [N, length, heads, 2·half]. Only the first `turned` heads are rotated.
// `table` is [cosine and sine, length, half].
KERNEL rotate(const real* x, const real* table, double sign, int64 pairs, int64 length, int64 heads,
              int64 turned, int64 half, real* y) {
    GRID_STRIDE(i, pairs) {
        const int64 j = i % half, row = i / half, at = 2 * half * row + j;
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
KERNEL take_rows(const real* table, const int64* indices, int64 length, uint64* note, int64 code,
                 int64 size, int64 width, real* y) {
    GRID_STRIDE(i, size) {
        const int64 index = indices[i / width], row = index < 0 ? index + length : index;
        const bool is_inside = row >= 0 && row < length;
        if (!is_inside) note_out_of_range(note, code, index);
        y[i] = is_inside ? table[row * width + i % width] : real(NOT_A_NUMBER);
    }
}

// Its gradient. A warp owns a stretch of one row of the table. It looks through all indices, and
// adds the rows that name its own in their order, so nothing is sorted and no two threads collide.
// Many indices into a small table are cut into `parts`, each with a table of its own.
constexpr int STRETCH = 4;

KERNEL add_rows(const real* __restrict__ rows, const int64* __restrict__ indices, int64 count,
                int64 length, int64 width, int64 parts, real* __restrict__ table,
                int64 stretches, int64 lanes, GROUPS) {
    const ThreadGroup group = THE_GROUP;
    const int64 across = stretches / parts / length, share = (count + parts - 1) / parts;
    ROWS(group, i, stretches) {
        const int64 own = i / across % length, first = i % across * STRETCH * lanes + group.rank;
        const int64 part = i / across / length, end = min(count, (part + 1) * share);
        real totals[STRETCH] = {};
        for (int64 start = part * share; start < end; start += WARP) {
            const int64 index = start + group.rank < end ? indices[start + group.rank] : length;
            unsigned matches = __ballot_sync(ALL_LANES, index == own || index == own - length);
            for (; matches; matches &= matches - 1) {
                const real* row = rows + (start + __ffs(matches) - 1) * width;
                for (int k = 0; k < STRETCH; ++k) {
                    if (first + k * WARP < width) totals[k] += row[first + k * WARP];
                }
            }
        }
        for (int k = 0; k < STRETCH; ++k) {
            if (first + k * WARP < width) table[i / across * width + first + k * WARP] = totals[k];
        }
    }
}

// The gradient of packed heads [N, length, heads + 2·groups, size], from `attend_back`'s. The query
// heads of a group are summed, and queries and keys rotated back unless `table` is null.
KERNEL pack_gradients(const real* dquery, const real* dkey, const real* dvalue, const real* table,
                      int64 count, int64 length, int64 heads, int64 groups, int64 size,
                      real* dpacked) {
    const int64 half = size / 2;
    GRID_STRIDE(i, count) {
        const int64 j = i % size, packed = heads + 2 * groups, head = i / size % packed;
        const int64 position = i / size / packed, repeats = head < heads ? 1 : heads / groups;
        const real* own = head < heads ? dquery : head < heads + groups ? dkey : dvalue;
        own +=
            (position * heads + (head < heads ? head : (head - heads) % groups * repeats)) * size;
        const auto summed = [&](int64 column) {
            real total = 0;
            for (int64 k = 0; k < repeats; ++k) total += own[k * size + column];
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
