"""Vector instructions for numba loops whose scattered reads and writes the compiler cannot vectorise.

Four float32 lanes are one value. They add and subtract, and a float32 scales them from the left. numba's cache
does not see edits to this file: delete the `__pycache__` folders after one.
"""

import operator
from collections.abc import Callable
from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic, models, overload, register_model

_LANES = ir.VectorType(ir.FloatType(), 4)
_INT = ir.IntType(32)


class _Float4(types.Type):
    pass


float4 = _Float4("float4")
register_model(_Float4)(lambda manager, kind: models.PrimitiveModel(manager, kind, _LANES))


def _address(context: Any, builder: Any, signature: Any, args: Any, kind: Any) -> Any:
    """A pointer to `kind`, for arguments that begin with a contiguous array and a flat offset."""
    first = builder.gep(context.make_array(signature.args[0])(context, builder, args[0]).data, [args[1]])
    return builder.bitcast(first, kind.as_pointer())


@intrinsic
def load(_: Any, array: Any, offset: Any) -> Any:
    """The four values of a contiguous float32 array that begin at a flat offset."""

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return builder.load(_address(context, builder, signature, args, _LANES), align=4)

    return float4(array, offset), generate


@intrinsic
def add_pair(_: Any, array: Any, offset: Any, weight: Any, first: Any, second: Any) -> Any:
    """Add `weight` times two numbers to neighbouring values of a contiguous float array, in one store."""

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        kind = ir.VectorType(context.get_value_type(array.dtype), 2)

        def pair(a: Any, b: Any) -> Any:
            return builder.insert_element(builder.insert_element(kind(None), a, _INT(0)), b, _INT(1))

        address = _address(context, builder, signature, args, kind)
        shares = builder.fmul(pair(args[2], args[2]), pair(args[3], args[4]), flags=["contract"])
        builder.store(builder.fadd(builder.load(address, align=4), shares, flags=["contract"]), address, align=4)

    return types.void(array, offset, *[array.dtype] * 3), generate


@intrinsic
def prefetch(_: Any, array: Any, offset: Any) -> Any:
    """Ask for the cache line at a flat offset. One outside the array does no harm."""

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        address = _address(context, builder, signature, args, ir.IntType(8))
        kind = ir.FunctionType(ir.VoidType(), [address.type, _INT, _INT, _INT])
        for_reading, second_cache, data = _INT(0), _INT(2), _INT(1)
        function = cgutils.get_or_insert_function(builder.module, kind, "llvm.prefetch.p0")
        builder.call(function, [address, for_reading, second_cache, data])

    return types.void(array, offset), generate


@intrinsic
def lane(_: Any, lanes: Any, index: Any) -> Any:
    """One of the four values."""
    return types.float32(lanes, index), lambda _, builder, __, args: builder.extract_element(*args)


def _define(python_operator: Callable[..., Any], instruction: str, left_type: Any) -> None:
    @intrinsic
    def apply(_: Any, left: Any, right: Any) -> Any:
        def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
            first, second = args
            if left_type != float4:
                first = builder.insert_element(_LANES(None), first, _INT(0))
                first = builder.shuffle_vector(first, first, ir.VectorType(_INT, 4)(None))
            return getattr(builder, instruction)(first, second, flags=["contract"])

        return float4(left, right), generate

    @overload(python_operator, strict=False)
    def choose(left: Any, right: Any) -> Any:
        return (lambda left, right: apply(left, right)) if (left, right) == (left_type, float4) else None


_define(operator.add, "fadd", float4)
_define(operator.sub, "fsub", float4)
_define(operator.mul, "fmul", types.float32)
