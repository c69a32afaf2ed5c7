"""Machine operations that Python has no words for, as portable LLVM.

All values are 64-bit integers, and memory is an array with a byte offset. Under NUMBA_BOUNDSCHECK=1
each access checks its whole width. Words are little-endian.
"""

from collections.abc import Callable
from typing import Any

from llvmlite import ir
from numba import config, types
from numba.core import cgutils
from numba.extending import intrinsic

_I8, _I32, _I64, _I128 = (ir.IntType(bits) for bits in (8, 32, 64, 128))

HIGH_BITS = 0x8080808080808080 - (1 << 64)
PADDING = 128
"""Bytes that a buffer has past its data, so that a wide load or copy stays inside it."""


class _Emitter:
    def __init__(self, context: Any, builder: Any) -> None:
        self.context, self.builder = context, builder

    def pointer(self, array: Any, offset: Any, pointee: Any, size: Any) -> Any:
        builder = self.builder
        if config.BOUNDSCHECK:
            length = builder.mul(array.nitems, array.itemsize)
            for edge in (offset, builder.add(offset, _I64(size) if isinstance(size, int) else size)):
                cgutils.do_boundscheck(self.context, builder, edge, builder.add(length, _I64(1)))
        address = builder.gep(builder.bitcast(array.data, _I8.as_pointer()), [offset])
        return builder.bitcast(address, pointee.as_pointer())

    def load(self, array: Any, offset: Any, pointee: Any, size: int) -> Any:
        return self.builder.load(self.pointer(array, offset, pointee, size), typ=pointee, align=1)

    def bit_mask(self, matches: Any) -> Any:
        bits = self.builder.bitcast(matches, ir.IntType(matches.type.count))
        return bits if matches.type.count == 64 else self.builder.zext(bits, _I64)


def _operation(arity: int, emit: Callable[..., Any], result: Any = types.int64) -> Callable[..., Any]:
    """An intrinsic from a function that emits its instructions."""

    def typed(*arguments: Any) -> Any:
        wanted = [type_ if isinstance(type_, types.Array | types.Float) else types.int64 for type_ in arguments]

        def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
            operands = [
                context.make_array(kind)(context, builder, value) if isinstance(kind, types.Array) else value
                for kind, value in zip(signature.args, values, strict=True)
            ]
            value = emit(_Emitter(context, builder), *operands)
            return context.get_dummy_value() if result is types.none else value

        return result(*wanted), generate

    # Numba reads the number of arguments from the function's own signature.
    by_arity = {
        1: lambda _, a: typed(a),
        2: lambda _, a, b: typed(a, b),
        3: lambda _, a, b, c: typed(a, b, c),
        4: lambda _, a, b, c, d: typed(a, b, c, d),
        5: lambda _, a, b, c, d, e: typed(a, b, c, d, e),
    }
    operation: Callable[..., Any] = intrinsic(by_arity[arity])
    return operation


def _store(size: int) -> Callable[..., None]:
    def emit(e: _Emitter, array: Any, offset: Any, value: Any) -> None:
        narrow = ir.IntType(8 * size)
        e.builder.store(e.builder.trunc(value, narrow), e.pointer(array, offset, narrow, size), align=1)

    return _operation(3, emit, types.none)


def _comparison(operator: str) -> Callable[..., int]:
    def emit(e: _Emitter, array: Any, offset: Any, byte: Any) -> Any:
        vector = ir.VectorType(_I8, 64)
        lane = e.builder.insert_element(vector(ir.Undefined), e.builder.trunc(byte, _I8), _I32(0))
        splat = e.builder.shuffle_vector(lane, lane, ir.VectorType(_I32, 64)(None))
        return e.bit_mask(e.builder.icmp_unsigned(operator, e.load(array, offset, vector, 64), splat))

    return _operation(3, emit)


def _differences(e: _Emitter, array: Any, first: Any, second: Any) -> Any:
    left, right = (e.load(array, offset, ir.VectorType(_I8, 32), 32) for offset in (first, second))
    return e.bit_mask(e.builder.icmp_unsigned("!=", left, right))


def _copy_64(e: _Emitter, target: Any, at: Any, source: Any, start: Any) -> None:
    vector = ir.VectorType(_I8, 64)
    e.builder.store(e.load(source, start, vector, 64), e.pointer(target, at, vector, 64), align=1)


def _copy(e: _Emitter, target: Any, at: Any, source: Any, start: Any, size: Any) -> None:
    cgutils.raw_memmove(e.builder, e.pointer(target, at, _I8, size), e.pointer(source, start, _I8, size), size, 1)


def _multiply_high(e: _Emitter, left: Any, right: Any) -> Any:
    product = e.builder.mul(e.builder.zext(left, _I128), e.builder.zext(right, _I128))
    return e.builder.trunc(e.builder.lshr(product, _I128(64)), _I64)


def _c_parser(name: str, result: Any) -> Callable[..., float]:
    def emit(e: _Emitter, array: Any, offset: Any) -> Any:
        text = _I8.as_pointer()
        parse = cgutils.get_or_insert_function(e.builder.module, ir.FunctionType(result, [text, text]), name)
        value = e.builder.call(parse, [e.pointer(array, offset, _I8, 1), text(None)])
        return e.builder.fpext(value, ir.DoubleType())

    return _operation(2, emit, types.float64)


def _single_bits(e: _Emitter, value: Any) -> Any:
    return e.builder.zext(e.builder.bitcast(e.builder.fptrunc(value, ir.FloatType()), _I32), _I64)


byte_at: Callable[..., int] = _operation(2, lambda e, a, at: e.builder.zext(e.load(a, at, _I8, 1), _I64))
word_at: Callable[..., int] = _operation(2, lambda e, a, at: e.load(a, at, _I64, 8))
store_1, store_2, store_4, store_8 = (_store(size) for size in (1, 2, 4, 8))

# (array, offset, byte): a bit for each of the next 64 bytes that equals `byte`, or is less.
matches, under = _comparison("=="), _comparison("<")
differences: Callable[..., int] = _operation(3, _differences)
"""(array, first, second): a bit for each of 32 bytes that differs between two places."""
copy_64: Callable[..., None] = _operation(4, _copy_64, types.none)
copy: Callable[..., None] = _operation(5, _copy, types.none)

byte_swap: Callable[[int], int] = _operation(1, lambda e, x: e.builder.bswap(x))
bit_count: Callable[[int], int] = _operation(1, lambda e, x: e.builder.ctpop(x))
trailing_zeros: Callable[[int], int] = _operation(1, lambda e, x: e.builder.cttz(x, cgutils.false_bit))
leading_zeros: Callable[[int], int] = _operation(1, lambda e, x: e.builder.ctlz(x, cgutils.false_bit))

# Unsigned arithmetic. Numba lets LLVM assume that its signed arithmetic never overflows.
add: Callable[[int, int], int] = _operation(2, lambda e, x, y: e.builder.add(x, y))
multiply: Callable[[int, int], int] = _operation(2, lambda e, x, y: e.builder.mul(x, y))
multiply_high: Callable[[int, int], int] = _operation(2, _multiply_high)
shift_right: Callable[[int, int], int] = _operation(2, lambda e, x, y: e.builder.lshr(x, y))
below: Callable[[int, int], bool] = _operation(2, lambda e, x, y: e.builder.icmp_unsigned("<", x, y), types.bool_)

double_bits: Callable[[float], int] = _operation(1, lambda e, x: e.builder.bitcast(x, _I64))
single_bits: Callable[[float], int] = _operation(1, _single_bits)
from_bits: Callable[[int], float] = _operation(1, lambda e, x: e.builder.bitcast(x, ir.DoubleType()), types.float64)
c_double, c_single = _c_parser("strtod", ir.DoubleType()), _c_parser("strtof", ir.FloatType())
