// Sliding windows over images [N, height, width, CHANNELS]. A cell is one window's place in the
// batch, and a tap one place in a window. In the backward pass each pixel collects from the windows
// that cover it, so no two threads add to one place.
//
// The geometry is compiled in, which makes its divisions cheap. `Index` is wide enough to count the
// elements, and a thread moves PACK neighbouring channels at once.
// Macros: INDEX, CHANNELS, PACK, and the numbers of the two `Axis`, DOWN and SIDEWAYS.

typedef INDEX Index;

template <int length, int size, int stride, int gap, int before, int cells>
struct Axis {
    static constexpr int LENGTH = length, SIZE = size, CELLS = cells;

    __device__ static Index pixel(Index cell, int tap) {
        const Index at = cell * stride + Index(tap) * gap - before;
        return at < length ? at : -1;
    }

    __device__ static Index cell(Index pixel, int tap) {
        const Index offset = pixel + before - Index(tap) * gap;
        return offset >= 0 && offset % stride == 0 && offset / stride < cells ? offset / stride
                                                                              : -1;
    }
};

typedef Axis<DOWN> Y;
typedef Axis<SIDEWAYS> X;
constexpr int TAPS = Y::SIZE * X::SIZE, PACKS = CHANNELS / PACK;

struct alignas(PACK * sizeof(real)) Pack {
    real values[PACK];
};

// The pixel under a tap of a cell, or −1 in the padding.
__device__ inline Index pixel_under(Index cell, int tap) {
    const Index row = Y::pixel(cell / X::CELLS % Y::CELLS, tap / X::SIZE);
    const Index column = X::pixel(cell % X::CELLS, tap % X::SIZE);
    const Index image = cell / X::CELLS / Y::CELLS;
    return row < 0 || column < 0 ? -1 : (image * Y::LENGTH + row) * X::LENGTH + column;
}

// The cell whose tap lies on a pixel, or −1.
__device__ inline Index cell_over(Index pixel, int tap) {
    const Index row = Y::cell(pixel / X::LENGTH % Y::LENGTH, tap / X::SIZE);
    const Index column = X::cell(pixel % X::LENGTH, tap % X::SIZE);
    const Index image = pixel / X::LENGTH / Y::LENGTH;
    return row < 0 || column < 0 ? -1 : (image * Y::CELLS + row) * X::CELLS + column;
}

KERNEL im2col(const real* images, real* patches, int64 count) {
    GRID_STRIDE(each, count) {
        const Index i = each, pixel = pixel_under(i / PACKS / TAPS, i / PACKS % TAPS);
        Pack found = {};
        if (pixel >= 0) found = ((const Pack*)images)[pixel * PACKS + i % PACKS];
        ((Pack*)patches)[i] = found;
    }
}

KERNEL col2im(const real* patches, real* images, int64 count) {
    GRID_STRIDE(each, count) {
        const Index i = each;
        Pack total = {};
#pragma unroll 9
        for (int tap = 0; tap < TAPS; ++tap) {
            const Index cell = cell_over(i / PACKS, tap);
            Pack found = {};
            if (cell >= 0) found = ((const Pack*)patches)[(cell * TAPS + tap) * PACKS + i % PACKS];
            for (int k = 0; k < PACK; ++k) total.values[k] += found.values[k];
        }
        ((Pack*)images)[i] = total;
    }
}

// Pools each window.
// The mean if `winners` is null. Else the first NaN, or the first of the largest values.
KERNEL pool(const real* images, int* winners, real* pooled, int64 count) {
    GRID_STRIDE(each, count) {
        const Index i = each;
        real total = 0, best = -INF;
        int winner = 0;
#pragma unroll 9
        for (int tap = 0; tap < TAPS; ++tap) {
            const Index pixel = pixel_under(i / CHANNELS, tap);
            if (pixel < 0) continue;
            const real value = images[pixel * CHANNELS + i % CHANNELS];
            total += value;
            if (value > best || (value != value && best == best)) best = value, winner = tap;
        }
        pooled[i] = winners ? best : total / TAPS;
        if (winners) winners[i] = winner;
    }
}

KERNEL pool_back(const real* dpooled, const int* winners, real* images, int64 count) {
    GRID_STRIDE(each, count) {
        const Index i = each;
        real total = 0;
#pragma unroll 9
        for (int tap = 0; tap < TAPS; ++tap) {
            const Index cell = cell_over(i / CHANNELS, tap), at = cell * CHANNELS + i % CHANNELS;
            if (cell >= 0 && (!winners || winners[at] == tap)) total += dpooled[at];
        }
        images[i] = winners ? total : total / TAPS;
    }
}
