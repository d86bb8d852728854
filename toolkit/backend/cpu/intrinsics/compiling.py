"""Compiling a job with Numba, into an object file that needs neither Numba nor Python to run."""

from collections.abc import Callable, Iterator
from itertools import count
from typing import Any

import numba
import numpy as np
from llvmlite import ir
from numba.core import compiler, lowering, typed_passes
from numba.core.compiler_machinery import register_pass
from numba.np.arrayobj import populate_array

from toolkit.backend.cpu.intrinsics.calls import ENTRY, I64
from toolkit.backend.cpu.intrinsics.scalar import OPTIONS

_REST = numba.types.CPointer(numba.int64)
"""The type of the argument `...`, for which a job gets a pointer to the words that remain."""


def compile_job(function: Callable[..., None], kinds: tuple[Any, ...]) -> bytes:
    """Compile a job for arguments of the types that `jobs.CompiledJob` has found."""
    options = OPTIONS | {"no_cfunc_wrapper": False, "pipeline_class": _Pipeline}
    signature = (*map(_numba_type, kinds), numba.int64, numba.int64)
    compiled = numba.njit(_nrt=False, **options)(function)
    compiled.compile(signature)
    code: bytes = compiled.overloads[signature].library.serialize_using_object_code()[2][0]
    return code


def on_separate_arrays(function: Callable[..., Any]) -> Any:
    """Compile a subroutine that never reaches one element through two of its arrays.

    Without that promise, a loop over many arrays would not vectorise.
    """
    return numba.njit(_nrt=False, pipeline_class=_WithoutAliases, **OPTIONS)(function)


def _numba_type(kind: Any) -> Any:
    if isinstance(kind, tuple):
        return numba.types.BaseTuple.from_types([*map(_numba_type, kind)])
    if isinstance(kind, str):
        return numba.types.Array(numba.from_dtype(np.dtype(kind[0])), int(kind[1:]), "C")
    return _REST if kind is ... else numba.from_dtype(np.dtype(kind))


class _WithEntry(lowering.Lower):  # type: ignore[misc]
    """Numba's lowering, with a job's entry in place of the wrapper for C."""

    def create_cfunc_wrapper(self) -> None:
        context, described = self.context, self.fndesc
        module = context.create_module("entry")
        kind = context.call_conv.get_function_type(described.restype, described.argtypes)
        work = ir.Function(module, kind, described.llvm_func_name)
        entry = ir.Function(module, ENTRY, "entry")
        builder, (words, *share) = ir.IRBuilder(entry.append_basic_block()), entry.args
        places = (builder.add(words, I64(8 * k)) for k in count())
        values = [_read(context, builder, each, places) for each in described.argtypes[:-2]]
        context.call_conv.call_function(
            builder, work, described.restype, described.argtypes, [*values, *share]
        )
        builder.ret_void()
        self.library.add_ir_module(module)


def _read(context: Any, builder: Any, kind: Any, places: Iterator[Any]) -> Any:
    """Emit the code that reads one argument from its words."""

    def word(of: Any = I64) -> Any:
        return builder.load(builder.inttoptr(next(places), of.as_pointer()))

    if kind == _REST:
        return builder.inttoptr(next(places), context.get_value_type(kind))
    if isinstance(kind, numba.types.BaseTuple):
        return context.make_tuple(builder, kind, [_read(context, builder, x, places) for x in kind])
    if isinstance(kind, numba.types.Float):
        return context.cast(builder, word(ir.DoubleType()), numba.float64, kind)
    if not isinstance(kind, numba.types.Array):
        return word()
    array, element = context.make_array(kind)(context, builder), context.get_data_type(kind.dtype)
    data, shape = word(element.as_pointer()), [word() for _ in range(kind.ndim)]
    strides = [I64(context.get_abi_sizeof(element))]
    for size in reversed(shape):
        strides.insert(0, builder.mul(strides[0], size))
    populate_array(array, data, shape, strides[1:], strides[-1], None)
    return array._getvalue()


@register_pass(mutates_CFG=True, analysis_only=False)
class _Lowering(typed_passes.NativeLowering):  # type: ignore[misc]
    """The compiler pass that runs `_WithEntry`."""

    _name = "toolkit_job_lowering"
    lowering_class = _WithEntry


class _Pipeline(compiler.CompilerBase):  # type: ignore[misc]
    """Numba's usual passes, with `_Lowering` as the one that emits code."""

    def define_pipelines(self) -> list[Any]:
        manager = compiler.DefaultPassBuilder.define_nopython_pipeline(self.state)
        usual = typed_passes.NativeLowering
        manager.passes = [(_Lowering if x is usual else x, text) for x, text in manager.passes]
        manager.finalize()
        return [manager]


class _WithoutAliases(compiler.Compiler):  # type: ignore[misc]
    """Numba's usual passes, with each pointer among the arguments marked `noalias`."""

    def define_pipelines(self) -> Any:
        self.state.flags.noalias = True
        return super().define_pipelines()
