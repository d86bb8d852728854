"""The compiled side of the thread pool, and the loop that runs a recording.

The mailbox has a slot for each thread, on a cache line of its own, in which the thread is offered a
range of a job's parts. Others take over any part that it has not begun, so a worker that is asleep,
or slow on a shared core, costs little waiting. A `call` is the address of these words: the job's
entry, the number of its parts, and its arguments.
"""

import platform
import sys
from typing import Any

import numba
import numpy as np
from llvmlite import ir
from numba.core import cgutils

from toolkit.backend.arrays import Array
from toolkit.backend.cpu.intrinsics.calls import (
    I32,
    I64,
    address,
    copy_bytes,
    enter,
    llvm,
    pointer,
    portion,
    primitive,
)
from toolkit.backend.cpu.intrinsics.scalar import inlined
from toolkit.backend.recording import (
    DONE,
    FEED,
    IF_FINITE,
    IN_PYTHON,
    OUT_OF_TIME,
    PAUSED,
    STOPPED,
)
from toolkit.backend.threads import DISMISSED, IDLE, OFFERED, SLOT_BYTES, TAKEN

# A slot's words, after the first, which is its state.
_CALL, _THREADS, _NEXT, _CORE = 1, 2, 3, 4
_SPINS_BEFORE_NAPS, _NAP_MICROSECONDS = 100_000, 200
_FLUSH_RESULTS_AND_INPUTS = 0x8040


@primitive(numba.int64, 1)
def _read(builder: Any, place: Any) -> Any:
    """Load the integer at an address, atomically."""
    return builder.load_atomic(builder.inttoptr(place, I64.as_pointer()), "acquire", 8)


@primitive(numba.boolean, 3)
def _swap(builder: Any, place: Any, old: Any, new: Any) -> Any:
    """Compare and swap: put `new` at an address if `old` is there, and say whether it was."""
    word = builder.inttoptr(place, I64.as_pointer())
    return builder.extract_value(builder.cmpxchg(word, old, new, "acq_rel", "acquire"), 1)


@primitive(numba.int64, 1)
def _count_on(builder: Any, place: Any) -> Any:
    """Add 1 to the integer at an address, atomically, and give what it was."""
    return builder.atomic_rmw("add", builder.inttoptr(place, I64.as_pointer()), I64(1), "acq_rel")


@primitive(numba.void, 1)
def _rest(builder: Any, spins: Any) -> None:
    """Yield to the core's other thread for a moment, or after many spins, sleep."""
    if platform.machine() == "x86_64":
        llvm(builder, "llvm.x86.sse2.pause", ir.VoidType())
    with builder.if_then(builder.icmp_signed(">", spins, I64(_SPINS_BEFORE_NAPS))):
        llvm(builder, "usleep", I32, I32(_NAP_MICROSECONDS))


@primitive(numba.int64, 1)
def _core(builder: Any, unused: Any) -> Any:
    """Give the number of this thread's core, plus 1. It is 0 where the system does not tell."""
    if sys.platform != "linux":
        return I64(0)
    return builder.add(builder.sext(llvm(builder, "sched_getcpu", I32), I64), I64(1))


@primitive(numba.int64, 1)
def _cycles(builder: Any, unused: Any) -> Any:
    """Read the processor's clock."""
    return llvm(builder, "llvm.readcyclecounter", I64)


@inlined()
def _take_parts(call: int, mailbox: int, slot: int, threads: int) -> None:
    """Run the parts of this thread's own range, and then those that others have not begun."""
    function, parts = pointer(call, np.int64)[0], pointer(call, np.int64)[1]
    if parts == threads:
        enter((function, call + 16, slot, parts))
        return
    for other in range(slot, slot + threads):
        end = portion(parts, other % threads, threads)[1]
        while True:
            part = _count_on((mailbox + other % threads * SLOT_BYTES + 8 * _NEXT,))
            if part >= end:
                break
            enter((function, call + 16, part, parts))


def serve(mailbox: int, slot: int, may_move: int, part: int, parts: int) -> None:
    """Work on what is offered in one slot until dismissed: a worker thread's main loop.

    After a few idle milliseconds it naps between looks. If it `may_move`, it returns when it finds
    itself on the caller's core.
    """
    state, idle = mailbox + slot * SLOT_BYTES, 0
    line = pointer(state, np.int64)
    while True:
        seen, idle = _read((state,)), idle + 1
        if seen == DISMISSED or (may_move and line[_CORE] == _core((0,)) > 0):
            line[_CORE] = 0
            return
        if seen == OFFERED and _swap((state, OFFERED, TAKEN)):
            _take_parts(line[_CALL], mailbox, slot, line[_THREADS])
            _swap((state, TAKEN, IDLE))
            idle = 0
        _rest((idle,))


def share(words: Any, mailbox: int, slots: int) -> None:
    """Run a call's parts on the threads of a mailbox, and wait for them all."""
    call, parts = address(words), words[1]
    threads = min(parts, slots)
    if threads == 1:
        for part in range(parts):
            enter((words[0], call + 16, part, parts))
        return
    core = _core((0,))
    for slot in range(threads):
        line = pointer(mailbox + slot * SLOT_BYTES, np.int64)
        line[_CORE] = core
        line[_CALL], line[_THREADS], line[_NEXT] = call, threads, portion(parts, slot, threads)[0]
    for slot in range(1, threads):
        _swap((mailbox + slot * SLOT_BYTES, IDLE, OFFERED))
    _take_parts(call, mailbox, 0, threads)
    for slot in range(1, threads):
        state, spins = mailbox + slot * SLOT_BYTES, 0
        if _swap((state, OFFERED, IDLE)) and parts == threads:
            enter((words[0], call + 16, slot, parts))
        while _read((state,)) == TAKEN:
            spins += 1
            _rest((spins,))


def replay(
    sharing: int,
    mailbox: Array,
    code: Array,
    state: Array,
    results: Array,
    kept: Array,
    part: int,
    parts: int,
) -> None:
    """Run a recording until Python is needed. `backend.recording` describes `code`.

    `state` is (the place in the code, the steps done, the steps wanted, the cycles allowed, the
    outcome, the function to call). Each step's `results` go to a row of `kept`. `sharing` is the
    entry of `share`.
    """
    place, step, steps, deadline = state[0], state[1], state[2], _cycles((0,)) + state[3]
    outcome = DONE
    while step < steps and outcome == DONE:
        if place == len(code):
            copy_bytes((address(kept) + step * kept.strides[0], address(results), kept.strides[0]))
            place, step = 0, step + 1
            continue
        length, kind = code[place], code[place + 1]
        if kind == IN_PYTHON:
            outcome, state[5] = PAUSED, code[place + 2]
        elif kind == IF_FINITE:
            outcome = DONE if np.isfinite(pointer(code[place + 2], np.float64)[0]) else STOPPED
        elif kind == FEED:
            copy_bytes((code[place + 2], code[place + 3] + step * code[place + 4], code[place + 4]))
        else:
            enter((sharing, address(code) + 8 * place + 8, address(mailbox), len(mailbox)))
            outcome = OUT_OF_TIME if _cycles((0,)) > deadline else DONE
        place += length
    state[0], state[1], state[4] = place, step, outcome


@primitive(numba.int64, 2)
def _change_control(builder: Any, keep: Any, add: Any) -> Any:
    """Set the SSE control register to (old & keep) | add, and return the old value."""
    word = cgutils.alloca_once(builder, I32)
    llvm(builder, "llvm.x86.sse.stmxcsr", ir.VoidType(), word)
    old = builder.zext(builder.load(word), I64)
    builder.store(builder.trunc(builder.or_(builder.and_(old, keep), add), I32), word)
    llvm(builder, "llvm.x86.sse.ldmxcsr", ir.VoidType(), word)
    return old


def swap_flushing(bits: Array, part: int, parts: int) -> None:
    """Exchange `bits[0]` with the two bits by which an x86 thread flushes subnormals to zero."""
    mask = _FLUSH_RESULTS_AND_INPUTS
    bits[0] = _change_control((~mask, bits[0] & mask)) & mask
