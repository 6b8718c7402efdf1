"""Sixteen float32 values as one Numba type.

Numba vectorises a loop only when LLVM can prove it safe, and a blending loop with masks and an
exponential defeats that. These operations are emitted as LLVM vectors instead, which become one
AVX-512 instruction, two AVX2 ones or four NEON ones.
"""

import operator
from collections.abc import Callable
from typing import Any

from llvmlite import ir
from numba import extending, types
from numba.core import cgutils
from numba.extending import models, overload, register_model

# An intrinsic is called without its first argument, which type checkers cannot follow.
intrinsic: Callable[..., Any] = extending.intrinsic

WIDTH = 16
_FLOATS = ir.VectorType(ir.FloatType(), WIDTH)
_INTEGERS = ir.VectorType(ir.IntType(32), WIDTH)
_BITS = ir.VectorType(ir.IntType(1), WIDTH)
_FAST = ("contract", "arcp", "nsz")


class _Vector(types.Type):
    def __init__(self, name: str) -> None:
        super().__init__(name)


_lanes, _mask = _Vector("lanes"), _Vector("lane_mask")


@register_model(_Vector)
class _VectorModel(models.PrimitiveModel):
    def __init__(self, manager: Any, kind: _Vector) -> None:
        super().__init__(manager, kind, _FLOATS if kind == _lanes else _BITS)


def _widen(context: Any, builder: Any, value: Any, kind: Any) -> Any:
    if isinstance(kind, _Vector):
        return value
    scalar = context.cast(builder, value, kind, types.float32)
    first = builder.insert_element(_FLOATS(ir.Undefined), scalar, ir.IntType(32)(0))
    return builder.shuffle_vector(first, first, _INTEGERS([0] * WIDTH))


def _typed(result: Any, kinds: tuple[Any, ...], emit: Callable[..., Any]) -> Any:
    """An intrinsic's signature and code, with scalar arguments repeated over the lanes."""

    def generate(context: Any, builder: Any, _: Any, values: Any) -> Any:
        pairs = zip(values, kinds, strict=True)
        return emit(builder, *(_widen(context, builder, value, kind) for value, kind in pairs))

    return result(*kinds), generate


def _call(builder: Any, name: str, result: Any, *values: Any) -> Any:
    signature = ir.FunctionType(result, [value.type for value in values])
    function = cgutils.get_or_insert_function(builder.module, signature, name)
    return builder.call(function, values, fastmath=("reassoc", *_FAST))


def _define(operation: Callable[..., Any], result: Any, emit: Callable[..., Any]) -> None:
    @intrinsic
    def apply(_: Any, a: Any, b: Any) -> Any:
        return _typed(result, (a, b), emit)

    @overload(operation)
    def choose(a: Any, b: Any) -> Any:
        def call(a: Any, b: Any) -> Any:
            return apply(a, b)

        return call if isinstance(a, _Vector) or isinstance(b, _Vector) else None


_define(operator.add, _lanes, lambda builder, a, b: builder.fadd(a, b, flags=_FAST))
_define(operator.sub, _lanes, lambda builder, a, b: builder.fsub(a, b, flags=_FAST))
_define(operator.mul, _lanes, lambda builder, a, b: builder.fmul(a, b, flags=_FAST))
_define(operator.truediv, _lanes, lambda builder, a, b: builder.fdiv(a, b, flags=_FAST))
_define(operator.lt, _mask, lambda builder, a, b: builder.fcmp_ordered("<", a, b))
_define(operator.le, _mask, lambda builder, a, b: builder.fcmp_ordered("<=", a, b))
_define(operator.and_, _mask, lambda builder, a, b: builder.and_(a, b))


def _address(context: Any, builder: Any, kind: Any, array: Any, index: Any) -> Any:
    data = context.make_array(kind)(context, builder, array).data
    return builder.gep(builder.bitcast(data, _FLOATS.as_pointer()), [index])


@intrinsic
def load(_: Any, array: Any, index: Any) -> Any:
    """The `index`-th group of sixteen in a contiguous float32 array."""

    def generate(context: Any, builder: Any, _: Any, values: Any) -> Any:
        return builder.load(_address(context, builder, array, *values), align=4)

    return _lanes(array, types.intp), generate


@intrinsic
def store(_: Any, array: Any, index: Any, value: Any) -> Any:
    """Overwrite the `index`-th group of sixteen in a contiguous float32 array."""

    def generate(context: Any, builder: Any, _: Any, values: Any) -> Any:
        builder.store(values[2], _address(context, builder, array, *values[:2]), align=4)
        return context.get_dummy_value()

    return types.void(array, types.intp, _lanes), generate


@intrinsic
def repeat(_: Any, value: Any) -> Any:
    """One number in every lane."""
    return _typed(_lanes, (value,), lambda _, lanes: lanes)


@intrinsic
def where(_: Any, mask: Any, a: Any, b: Any) -> Any:
    """`a` in the lanes of the mask, `b` in the others."""
    return _typed(_lanes, (mask, a, b), lambda builder, *values: builder.select(*values))


@intrinsic
def any_of(_: Any, mask: Any) -> Any:
    """Whether the mask holds in some lane."""
    name = f"llvm.vector.reduce.or.v{WIDTH}i1"

    def emit(builder: Any, bits: Any) -> Any:
        signature = ir.FunctionType(ir.IntType(1), [_BITS])
        return builder.call(cgutils.get_or_insert_function(builder.module, signature, name), [bits])

    return _typed(types.boolean, (mask,), emit)


@intrinsic
def total(_: Any, value: Any) -> Any:
    """The sum over the lanes."""
    name, single = f"llvm.vector.reduce.fadd.v{WIDTH}f32", ir.FloatType()
    return _typed(
        types.float32, (value,), lambda builder, x: _call(builder, name, single, single(0), x)
    )


@intrinsic
def exp2(_: Any, value: Any) -> Any:
    """2 to the power of values from -126 to 127, to about one part in a million."""

    def emit(builder: Any, x: Any) -> Any:
        whole = _call(builder, f"llvm.rint.v{WIDTH}f32", _FLOATS, x)
        part = builder.fsub(x, whole)
        # Taylor terms ln(2)ⁿ/n!, highest first; |part| is at most a half.
        series = _FLOATS([1.540353e-4] * WIDTH)
        for term in (1.333356e-3, 9.618129e-3, 5.550411e-2, 0.2402265, 0.6931472, 1.0):
            product = builder.fmul(series, part, flags=_FAST)
            series = builder.fadd(product, _FLOATS([term] * WIDTH), flags=_FAST)
        exponent = builder.shl(builder.fptosi(whole, _INTEGERS), _INTEGERS([23] * WIDTH))
        return builder.bitcast(builder.add(builder.bitcast(series, _INTEGERS), exponent), _FLOATS)

    return _typed(_lanes, (value,), emit)
