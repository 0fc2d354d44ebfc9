"""Sixteen-lane vectors for numba kernels.

LLVM does not vectorise short loops with masks and reductions by itself. These few operations
emit vector instructions directly, and LLVM lowers them to AVX-512, AVX2 or NEON. They can be
called only from a `kernel`. No operation is fused or reordered, so results equal numpy's.
"""

import operator
from collections.abc import Callable
from typing import Any, TypeVar, cast

import numba
import numpy as np
from llvmlite import ir
from numba.core import cgutils, types
from numba.extending import intrinsic, models, overload, register_model

LANES = 16
# A table look-up keeps a loop from being vectorised, so kernels do the arithmetic for this many
# points in one loop, and the look-ups in the next.
BLOCK = 256
Function = TypeVar("Function", bound=Callable[..., Any])


def kernel(function: Function) -> Function:
    """Compile with numba, cached on disk and without the GIL."""
    return cast(Function, numba.njit(cache=True, nogil=True, error_model="numpy")(function))


def summing(function: Function) -> Function:
    """A kernel whose sums may be taken in any order, so that they are vectorised."""
    compiled = numba.njit(cache=True, nogil=True, error_model="numpy", fastmath={"reassoc"})
    return cast(Function, compiled(function))


def inlined(function: Function) -> Function:
    """A kernel's helper. Inlining spares the reference counting of its array arguments."""
    return cast(Function, numba.njit(inline="always", error_model="numpy")(function))


@inlined
def aligned(count: int, dtype: Any) -> Any:
    """An empty array that starts on a cache line, so that no load of 16 floats spans two."""
    spare = np.empty(count + LANES, dtype)
    skip = -np.intp(spare.ctypes.data) % 64 // spare.itemsize
    return spare[skip : skip + count]


def _operation(typer: Callable[..., Any]) -> Callable[..., Any]:
    return cast(Callable[..., Any], intrinsic(typer))


class Vector(types.Type):
    def __init__(self, dtype: Any) -> None:
        self.dtype = dtype
        super().__init__(name=f"Vector({dtype})")


@register_model(Vector)
class _VectorModel(models.PrimitiveModel):
    def __init__(self, manager: Any, vector: Vector) -> None:
        element = manager.lookup(vector.dtype).get_value_type()
        super().__init__(manager, vector, ir.VectorType(element, LANES))


def _lanes_of(bits: int) -> Any:
    return ir.VectorType(ir.IntType(bits), LANES)


def _address(context: Any, builder: Any, array_type: Any, array: Any, offset: Any) -> Any:
    data = context.make_array(array_type)(context, builder, array).data
    vector = context.get_value_type(Vector(array_type.dtype))
    return builder.bitcast(builder.gep(data, [offset]), vector.as_pointer())


def _compare(builder: Any, vector: Vector, relation: str, a: Any, b: Any) -> Any:
    compare = builder.fcmp_ordered if vector.dtype == types.float32 else builder.icmp_signed
    return compare(relation, a, b)


@_operation
def load(_: Any, array: Any, offset: Any) -> Any:
    """The 16 elements of a C-contiguous array from a flat offset. Bounds are not checked."""

    def emit(context: Any, builder: Any, _: Any, args: Any) -> Any:
        return builder.load(_address(context, builder, array, *args), align=4)

    return Vector(array.dtype)(array, types.intp), emit


@_operation
def store(_: Any, array: Any, offset: Any, vector: Any) -> Any:
    def emit(context: Any, builder: Any, _: Any, args: Any) -> Any:
        builder.store(args[2], _address(context, builder, array, *args[:2]), align=4)

    return types.void(array, types.intp, Vector(array.dtype)), emit


@_operation
def splat(_: Any, scalar: Any) -> Any:
    """A scalar in every lane."""

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        blank = ir.Constant(context.get_value_type(signature.return_type), None)
        first = builder.insert_element(blank, args[0], ir.IntType(32)(0))
        return builder.shuffle_vector(first, blank, ir.Constant(_lanes_of(32), None))

    return Vector(scalar)(scalar), emit


def _selection(relation: str) -> Callable[..., Any]:
    def select(_: Any, a: Any, b: Any) -> Any:
        def emit(_: Any, builder: Any, __: Any, args: Any) -> Any:
            return builder.select(_compare(builder, a, relation, *args), *args)

        return a(a, a), emit

    return _operation(select)


def _comparison(relation: str) -> Callable[..., Any]:
    """Compare lanes, giving an integer with one bit for each."""

    def compare(_: Any, a: Any, b: Any) -> Any:
        def emit(_: Any, builder: Any, __: Any, args: Any) -> Any:
            bits = builder.bitcast(_compare(builder, a, relation, *args), ir.IntType(LANES))
            return builder.zext(bits, ir.IntType(64))

        return types.int64(a, a), emit

    return _operation(compare)


def _arithmetic(symbol: Any, instruction: str) -> None:
    @_operation
    def apply(_: Any, a: Any, b: Any) -> Any:
        return a(a, a), lambda _, builder, __, args: getattr(builder, instruction)(*args)

    @overload(symbol)
    def _(a: Any, b: Any) -> Any:
        def on_vectors(a: Any, b: Any) -> Any:
            return apply(a, b)

        return on_vectors if a == b == Vector(types.float32) else None


minimum, maximum = _selection("<"), _selection(">")
less, at_most, equal = _comparison("<"), _comparison("<="), _comparison("==")
_arithmetic(operator.add, "fadd")
_arithmetic(operator.sub, "fsub")
_arithmetic(operator.mul, "fmul")


def _reduction(name: str) -> Callable[..., Any]:
    def reduce(_: Any, vector: Any) -> Any:
        def emit(_: Any, builder: Any, __: Any, args: Any) -> Any:
            shape = ir.FunctionType(ir.FloatType(), [args[0].type])
            full_name = f"llvm.vector.reduce.{name}.v{LANES}f32"
            function = cgutils.get_or_insert_function(builder.module, shape, full_name)
            return builder.call(function, args, fastmath=("nnan",))

        return types.float32(vector), emit

    return _operation(reduce)


smallest, largest = _reduction("fmin"), _reduction("fmax")  # of the lanes, which hold no NaN


@_operation
def pack(_: Any, distances: Any, indices: Any) -> Any:
    """64-bit keys that sort by a non-negative float, and then by a 32-bit index."""

    def emit(_: Any, builder: Any, __: Any, args: Any) -> Any:
        wide = _lanes_of(64)
        high = builder.zext(builder.bitcast(args[0], _lanes_of(32)), wide)
        high = builder.shl(high, ir.Constant(wide, [32] * LANES))
        return builder.or_(high, builder.zext(args[1], wide))

    return Vector(types.int64)(distances, Vector(types.int32)), emit


@_operation
def unpack(_: Any, keys: Any) -> Any:
    """The floats that `pack` was given."""

    def emit(_: Any, builder: Any, __: Any, args: Any) -> Any:
        high = builder.lshr(args[0], ir.Constant(_lanes_of(64), [32] * LANES))
        floats = ir.VectorType(ir.FloatType(), LANES)
        return builder.bitcast(builder.trunc(high, _lanes_of(32)), floats)

    return Vector(types.float32)(keys), emit


@_operation
def first_lane(_: Any, mask: Any) -> Any:
    """The lowest set bit of a comparison's result. `mask &= mask - 1` steps to the next."""

    def emit(_: Any, builder: Any, __: Any, args: Any) -> Any:
        return builder.cttz(args[0], ir.IntType(1)(1))

    return types.int64(types.int64), emit
