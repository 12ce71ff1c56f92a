"""Kernels for bools, ints, floats and decimals. Ints and decimals are 64-bit, with overflow guarded."""

import decimal
import math
import operator
from decimal import Decimal
from fractions import Fraction
from typing import Any

import numpy as np

from raymr.vectorize.conversion import MAX_SCALE
from raymr.vectorize.ir import COMPARISONS, Method
from raymr.vectorize.operations.table import ANY, Call, Const, Value, register, register_without_kernel
from raymr.vectorize.vectors import Mask, NumberVector, Vector

INTEGER = (int, bool)
REAL = (int, bool, float)
EXACT = (int, bool, Decimal)
MIRRORED = dict(
    zip(COMPARISONS, (operator.eq, operator.ne, operator.gt, operator.ge, operator.lt, operator.le))
)
"""For each comparison, the one that gives the same result with its operands swapped."""

_MAX_EXACT_FLOAT = 2**53
_MAX_SAFE_INTEGER = 2**62  # Leaves a margin for the rounding error of a floating-point estimate.
_MAX_POWER_OF_TEN = 18
_ROUNDING: dict[Any, Any] = {
    int: np.trunc,
    math.trunc: np.trunc,
    math.floor: np.floor,
    math.ceil: np.ceil,
    round: np.rint,
}

register_without_kernel(math.log, math.log2, math.log10, math.exp, math.pow, math.hypot, math.fabs, pow)
register_without_kernel(math.sin, math.cos, math.tan, math.asin, math.acos, math.atan, math.atan2)
register_without_kernel(math.radians, math.degrees, Method("quantize"), Method("is_integer"))


def to_bools(values: Mask) -> NumberVector:
    """Return a vector of the bools in `values`."""
    return NumberVector(bool, values)


def _to_int64(vector: NumberVector) -> Any:
    return vector.values.astype(np.int64, copy=False)


def _to_float64(vector: NumberVector) -> Any:
    return vector.values.astype(np.float64, copy=False)


def guard_magnitude(call: Call, vector: NumberVector, limit: int = _MAX_EXACT_FLOAT) -> None:
    """Guard the rows where the integer values of `vector` exceed `limit` in absolute value."""
    if vector.value_type is not float and vector.magnitude > limit:
        call.guard((vector.values > limit) | (vector.values < -limit))


def compute_integers(call: Call, operation: Any, left: NumberVector, right: NumberVector) -> NumberVector:
    """Return the ints that result from adding, subtracting or multiplying, with overflow guarded."""
    result = NumberVector(int, operation(_to_int64(left), _to_int64(right)))
    bound = (operator.mul if operation is operator.mul else operator.add)(left.magnitude, right.magnitude)
    if bound <= _MAX_SAFE_INTEGER:
        return result.with_magnitude(bound)
    call.guard(np.abs(operation(_to_float64(left), _to_float64(right))) > _MAX_SAFE_INTEGER)
    return result


def multiply_by_constant(call: Call, vector: NumberVector, factor: int) -> NumberVector:
    """Return the integer values of `vector` times `factor`, with overflow guarded."""
    if factor == 1:
        return vector
    if vector.values.strides == (0,) and abs(product := int(vector.values[0]) * factor) <= _MAX_SAFE_INTEGER:
        return NumberVector(int, np.broadcast_to(product, vector.length))
    return compute_integers(
        call, operator.mul, vector, NumberVector(int, np.broadcast_to(factor, vector.length))
    )


def _align_scales(call: Call, *vectors: NumberVector) -> list[NumberVector] | None:
    scale = max(vector.scale for vector in vectors)
    if scale - min(vector.scale for vector in vectors) > _MAX_POWER_OF_TEN:
        return None
    return [multiply_by_constant(call, vector, 10 ** (scale - vector.scale)) for vector in vectors]


def is_decimal_context_exact() -> bool:
    """Return whether the decimal context rounds no 64-bit result, and makes `x - x` a positive zero."""
    context = decimal.getcontext()
    has_range = context.Emax - context.prec >= MAX_SCALE and context.Emin <= -MAX_SCALE
    return context.prec > _MAX_POWER_OF_TEN and has_range and context.rounding != decimal.ROUND_FLOOR


@register((operator.add, operator.sub, operator.mul), EXACT, EXACT)
def _compute_exact(call: Call, left: NumberVector, right: NumberVector) -> Vector | None:
    if Decimal not in (left.value_type, right.value_type):
        return compute_integers(call, call.operation, left, right)
    is_product = call.operation is operator.mul
    scale = left.scale + right.scale if is_product else max(left.scale, right.scale)
    operands = [left, right] if is_product else _align_scales(call, left, right)
    if operands is None or scale > MAX_SCALE or not is_decimal_context_exact():
        return None
    result = compute_integers(call, call.operation, *operands)
    if is_product and not result.values.all():  # A negative number times zero is a negative zero.
        call.guard((result.values == 0) & ((left.values < 0) | (right.values < 0)))
    result.value_type, result.scale = Decimal, scale
    return result


@register((operator.floordiv, operator.mod), INTEGER, INTEGER)
def _divide_integers(call: Call, left: NumberVector, right: NumberVector) -> Vector:
    guard_magnitude(call, left, _MAX_SAFE_INTEGER)
    call.guard(right.values == 0)
    return NumberVector(int, call.operation(_to_int64(left), _to_int64(right)))


@register(
    (operator.add, operator.sub, operator.mul, operator.truediv, operator.floordiv, operator.mod), REAL, REAL
)
def _compute_floats(call: Call, left: NumberVector, right: NumberVector) -> Vector:
    if call.operation in (operator.truediv, operator.floordiv, operator.mod):
        call.guard(right.values == 0)
    if float not in (
        left.value_type,
        right.value_type,
    ):  # Python divides two ints without rounding them first.
        guard_magnitude(call, left)
        guard_magnitude(call, right)
    return NumberVector(float, call.operation(_to_float64(left), _to_float64(right)))


@register(operator.pow, int, Const(int))
def _raise_to_power(call: Call, base: NumberVector, exponent: int) -> Vector | None:
    if not 1 <= exponent <= 8:
        return None
    guard_magnitude(call, base, 2 ** (62 // exponent))
    return NumberVector(int, base.values**exponent)


@register((operator.and_, operator.or_, operator.xor), INTEGER, INTEGER)
def _combine_bits(call: Call, left: NumberVector, right: NumberVector) -> Vector:
    value_type = bool if left.value_type is right.value_type is bool else int
    return NumberVector(value_type, call.operation(left.values, right.values))


@register((operator.lshift, operator.rshift), int, Const(int))
def _shift_bits(call: Call, vector: NumberVector, count: int) -> Vector | None:
    if not 0 <= count < 62:
        return None
    is_left = call.operation is operator.lshift
    return (
        multiply_by_constant(call, vector, 1 << count)
        if is_left
        else NumberVector(int, vector.values >> count)
    )


@register((operator.neg, operator.pos, abs), (int, float, Decimal))
@register(operator.invert, int)
def _apply_sign(call: Call, vector: NumberVector) -> Vector | None:
    if vector.value_type is Decimal and not is_decimal_context_exact():
        return None
    guard_magnitude(call, vector, _MAX_SAFE_INTEGER)
    return NumberVector(vector.value_type, call.operation(vector.values), vector.scale)


def to_threshold(comparison: Any, constant: Any, scale: int) -> int | None:
    """Return an int to compare unscaled values with in place of `constant`, or None if no value equals it."""
    scaled = Fraction(constant) * 10**scale
    if comparison in (operator.eq, operator.ne):
        return int(scaled) if scaled.denominator == 1 else None
    return math.ceil(scaled) if comparison in (operator.lt, operator.ge) else math.floor(scaled)


def is_finite_number(value: int | float | Decimal) -> bool:
    """Return whether `value` is finite, and small enough to convert to a `Fraction` quickly."""
    if isinstance(value, Decimal):
        return value.is_finite() and abs(value.adjusted()) < 1000
    return isinstance(value, int) or math.isfinite(value)


@register(COMPARISONS, (int, Decimal), Const((int, float, Decimal)))
def _compare_with_constant(
    call: Call, vector: NumberVector, constant: Any, comparison: Any = None
) -> Vector | None:
    comparison = comparison or call.operation
    is_trapped = type(constant) is float and decimal.getcontext().traps[decimal.FloatOperation]
    if is_trapped or not is_finite_number(constant):
        return None
    if (threshold := to_threshold(comparison, constant, vector.scale)) is None:
        return to_bools(np.full(vector.length, comparison is operator.ne))
    return to_bools(comparison(vector.values, threshold))


@register(COMPARISONS, Const((int, float, Decimal)), (int, Decimal))
def _compare_constant_with(call: Call, constant: Any, vector: NumberVector) -> Value | None:
    return _compare_with_constant(call, vector, constant, MIRRORED[call.operation])


@register(COMPARISONS, EXACT, EXACT)
def _compare_exact(call: Call, left: NumberVector, right: NumberVector) -> Vector | None:
    aligned = _align_scales(call, left, right)
    return None if aligned is None else to_bools(call.operation(aligned[0].values, aligned[1].values))


@register(COMPARISONS, REAL, REAL)
def _compare_floats(call: Call, left: NumberVector, right: NumberVector) -> Vector:
    guard_magnitude(call, left)
    guard_magnitude(call, right)
    return to_bools(call.operation(_to_float64(left), _to_float64(right)))


@register((bool, operator.not_), (*REAL, Decimal))
def _test_nonzero(call: Call, vector: NumberVector) -> Vector:
    values = vector.values if vector.value_type is bool else vector.values != 0
    return to_bools(values if call.operation is bool else ~values)


@register(float, (*REAL, Decimal))
def _convert_to_float(call: Call, vector: NumberVector) -> Vector | None:
    if vector.value_type is not Decimal:
        return NumberVector(float, _to_float64(vector))
    guard_magnitude(call, vector)  # The quotient of two exact floats is correctly rounded.
    return (
        NumberVector(float, vector.values / 10.0**vector.scale) if vector.scale <= _MAX_POWER_OF_TEN else None
    )


@register(tuple(_ROUNDING), REAL)
def _convert_to_int(call: Call, vector: NumberVector) -> Vector:
    if vector.value_type is not float:
        return NumberVector(int, _to_int64(vector))
    call.guard(~(np.abs(vector.values) <= _MAX_SAFE_INTEGER))
    return NumberVector(int, _ROUNDING[call.operation](vector.values).astype(np.int64))


@register(Decimal, (int, Decimal))
def _convert_to_decimal(call: Call, vector: NumberVector) -> Vector:
    return NumberVector(Decimal, vector.values, vector.scale)


@register(round, float, Const(int))
def _round_to_digits(call: Call, vector: NumberVector, digit_count: int) -> Vector | None:
    if not 0 <= digit_count <= 15:
        return None
    scaled = vector.values * 10.0**digit_count
    rounded = np.rint(scaled)
    # Near a tie, the rounding error of the product could decide the direction.
    call.guard(~((np.abs(scaled) < 2**40) & (np.abs(scaled - rounded) < 0.499)))
    return NumberVector(float, rounded / 10.0**digit_count)


@register(math.sqrt, REAL)
def _compute_square_root(call: Call, vector: NumberVector) -> Vector:
    call.guard(vector.values < 0)
    return NumberVector(float, np.sqrt(_to_float64(vector)))


@register((math.isnan, math.isinf, math.isfinite), REAL)
def _classify_floats(call: Call, vector: NumberVector) -> Vector:
    return to_bools(getattr(np, call.operation.__name__)(_to_float64(vector)))


@register((min, max), ANY, ANY, ANY, ...)
def select_extreme(call: Call, best: Value, *others: Value) -> Value | None:
    """Return the first smallest or largest operand, with Python's own sequence of comparisons."""
    for candidate in others:
        is_better = call.apply(operator.lt if call.operation is min else operator.gt, candidate, best)
        best = call.choose(call.rows.to_mask(is_better), candidate, best)
    return best
