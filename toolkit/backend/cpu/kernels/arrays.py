"""Arithmetic on arrays in any layout, sums over an axis, and picking rows."""

from collections.abc import Callable
from typing import Any

import numpy as np

from toolkit.backend.arrays import Array
from toolkit.backend.cpu.intrinsics.calls import copy_bytes, pointer, portion

_COPY, _ADD, _SUBTRACT, _MULTIPLY = range(4)
_RUN = 4096


def elementwise(real: Any) -> Callable[..., None]:
    """Make the job that applies one of `elementwise.OPERATIONS` to elements of the type `real`."""
    size = np.dtype(real).itemsize

    def apply(operation: int, shape: Any, y: Any, a: Any, b: Any, part: int, parts: int) -> None:
        """Each operand is (address, four strides in bytes). y may be a."""
        runs = (shape[3] + _RUN - 1) // _RUN
        first, last = portion(shape[0] * shape[1] * shape[2] * runs, part, parts)
        i, j = first // (runs * shape[2] * shape[1]), first // (runs * shape[2]) % shape[1]
        k, start = first // runs % shape[2], first % runs * _RUN
        for _ in range(first, last):
            ys = pointer(y[0] + i * y[1] + j * y[2] + k * y[3] + start * y[4], real)
            us = pointer(a[0] + i * a[1] + j * a[2] + k * a[3] + start * a[4], real)
            vs = pointer(b[0] + i * b[1] + j * b[2] + k * b[3] + start * b[4], real)
            count, number = min(_RUN, shape[3] - start), vs[0]
            if y[4] == size and a[4] == 0 and operation == _COPY:
                for n in range(count):
                    ys[n] = number
            elif y[4] == a[4] == size and operation == _COPY:
                for n in range(count):
                    ys[n] = us[n]
            elif y[4] == a[4] == b[4] == size and operation == _ADD and y[0] == a[0]:
                for n in range(count):
                    ys[n] += vs[n]
            elif y[4] == a[4] == b[4] == size and operation == _ADD:
                for n in range(count):
                    ys[n] = us[n] + vs[n]
            elif y[4] == a[4] == b[4] == size and operation == _MULTIPLY:
                for n in range(count):
                    ys[n] = us[n] * vs[n]
            elif y[4] == a[4] == size and b[4] == 0 and operation == _MULTIPLY:
                for n in range(count):
                    ys[n] = us[n] * number
            else:
                for n in range(count):
                    u, v = us[n * (a[4] // size)], vs[n * (b[4] // size)]
                    if operation != _COPY:
                        u = (
                            u + v
                            if operation == _ADD
                            else u - v
                            if operation == _SUBTRACT
                            else u * v
                            if operation == _MULTIPLY
                            else u / v
                        )
                    ys[n * (y[4] // size)] = u
            if (start := start + _RUN) >= shape[3]:
                start, k = 0, k + 1
                if k == shape[2]:
                    k, j = 0, j + 1
                    if j == shape[1]:
                        j, i = 0, i + 1

    return apply


def add_up(x: Array, divisor: Any, y: Array, part: int, parts: int) -> None:
    """Compute y = x.sum(axis=1)/divisor for x of rank 3, by adding its rows in order."""
    first, last = portion(len(x), part, parts)
    begin, end = portion(x.shape[2], 0, 1)
    if len(x) < parts:
        (first, last), (begin, end) = portion(len(x), 0, 1), portion(x.shape[2], part, parts)
    for n in range(first, last):
        for j in range(np.uint64(begin), np.uint64(end)):
            y[n, j] = x[n, 0, j]
        for i in range(1, x.shape[1]):
            for j in range(np.uint64(begin), np.uint64(end)):
                y[n, j] += x[n, i, j]
        for j in range(np.uint64(begin), np.uint64(end if divisor != 1 else 0)):
            y[n, j] /= divisor


def take_rows(table: Any, rows: Array, y: int, status: Array, part: int, parts: int) -> None:
    """Copy rows of a table, which is (address, rows, bytes of a row), to the address y.

    `status` becomes NaN if a row is negative or beyond the last, and else 0.
    """
    source, count, size = table
    first, last = portion(len(rows), part, parts)
    for n in range(first, last):
        if 0 <= rows[n] < count:
            copy_bytes((y + n * size, source + rows[n] * size, size))
    if part == 0:
        status[0] = 0
        for row in rows:
            status[0] = status[0] if 0 <= row < count else np.nan


def add_rows(rows: Array, places: Array, table: Array, part: int, parts: int) -> None:
    """Do table[places] += rows, in order, for places that may repeat."""
    for i in range(len(places)):
        place = places[i]
        for j in range(rows.shape[1]):
            table[place, j] += rows[i, j]
