"""Kernels for dates, timestamps and timedeltas."""

import operator
from datetime import date, datetime, time, timedelta, timezone
from types import NoneType
from typing import Any

import numpy as np
import pyarrow.compute as pc

from raymr.data import buffers, codec
from raymr.vectorize.conversion import EPOCH, MICROSECOND, TimestampVector
from raymr.vectorize.ir import COMPARISONS, Attribute, Constant, Method
from raymr.vectorize.operations.numbers import (
    MIRRORED,
    compute_integers,
    guard_magnitude,
    multiply_by_constant,
    to_bools,
)
from raymr.vectorize.operations.table import Call, Const, Value, register, register_without_kernel
from raymr.vectorize.vectors import NUMBER_DTYPES, NumberVector, Vector

_SECOND = 10**6
_DAY = 86_400 * _SECOND
_BOUNDS: dict[type, tuple[int, int]] = {
    date: ((date.min - EPOCH.date()).days, (date.max - EPOCH.date()).days),
    datetime: ((datetime.min - EPOCH) // MICROSECOND, (datetime.max - EPOCH) // MICROSECOND),
}
# The microseconds in each field's unit, and the number of units after which the field wraps.
_TIME_FIELDS = {"hour": (3600 * _SECOND, 24), "minute": (60 * _SECOND, 60), "second": (_SECOND, 60)}
_TIME_FIELDS |= {"microsecond": (1, _SECOND)}
_TIMEDELTA_UNITS = (_DAY, _SECOND, 1, 1000, 60 * _SECOND, 3600 * _SECOND, 7 * _DAY)
_EPOCH_WEEKDAY = EPOCH.weekday()

register_without_kernel(date, datetime, time, date.fromisoformat, datetime.fromisoformat, datetime.strptime)
register_without_kernel(*map(Method, ("isoformat", "strftime", "time", "toordinal")))


def _to_days(vector: NumberVector) -> Any:
    return vector.values if vector.value_type is date else vector.values // _DAY


def _create_instants(call: Call, value_type: type, ticks: NumberVector) -> Vector:
    minimum, maximum = _BOUNDS[value_type]
    call.guard((ticks.values < minimum) | (ticks.values > maximum))
    return NumberVector(value_type, ticks.values.astype(NUMBER_DTYPES[value_type]))


@register(COMPARISONS, date, date)
@register(COMPARISONS, datetime, datetime)
@register(COMPARISONS, timedelta, timedelta)
def _compare(call: Call, left: NumberVector, right: NumberVector) -> Vector:
    return to_bools(call.operation(left.values, right.values))


@register((operator.add, operator.sub), (date, datetime), timedelta)
def _shift(call: Call, instant: NumberVector, offset: NumberVector) -> Vector:
    if instant.value_type is date:
        offset = NumberVector(int, offset.values // _DAY)
    return _create_instants(call, instant.value_type, compute_integers(call, call.operation, instant, offset))


@register(operator.sub, date, date)
@register(operator.sub, datetime, datetime)
@register((operator.add, operator.sub), timedelta, timedelta)
@register(operator.mul, timedelta, int)
def _compute_duration(call: Call, left: NumberVector, right: NumberVector) -> Vector:
    ticks = compute_integers(call, call.operation, left, right)
    return NumberVector(
        timedelta, multiply_by_constant(call, ticks, _DAY if left.value_type is date else 1).values
    )


@register(timedelta, int, int, ...)
def _create_duration(call: Call, *counts: NumberVector) -> Vector | None:
    if len(counts) > len(_TIMEDELTA_UNITS):
        return None
    total, *others = (
        multiply_by_constant(call, count, unit) for count, unit in zip(counts, _TIMEDELTA_UNITS)
    )
    for other in others:
        total = compute_integers(call, operator.add, total, other)
    return NumberVector(timedelta, total.values)


@register(tuple(map(Attribute, ("year", "month", "day"))), (date, datetime))
def _get_calendar_field(call: Call, vector: NumberVector) -> Vector:
    days = buffers.from_numpy(_to_days(vector).astype(np.int32, copy=False)).view(codec.SCALARS[date])
    return NumberVector(int, buffers.to_numpy(getattr(pc, call.member_name)(days)))


@register(tuple(map(Attribute, _TIME_FIELDS)), datetime)
def _get_time_field(call: Call, vector: NumberVector) -> Vector:
    unit, period = _TIME_FIELDS[call.member_name]
    return NumberVector(int, vector.values // unit % period)


@register((Method("weekday"), Method("isoweekday")), (date, datetime))
def _get_weekday(call: Call, vector: NumberVector) -> Vector:
    weekdays = (_to_days(vector).astype(np.int64) + _EPOCH_WEEKDAY) % 7
    return NumberVector(int, weekdays + (call.member_name == "isoweekday"))


@register(Method("date"), datetime)
def _get_date(call: Call, vector: NumberVector) -> Vector:
    return NumberVector(date, _to_days(vector).astype(np.int32))


@register(tuple(map(Attribute, ("year", "month", "day", *_TIME_FIELDS))), TimestampVector)
@register(tuple(map(Method, ("weekday", "isoweekday", "date"))), TimestampVector)
def _get_timestamp_field(call: Call, timestamps: TimestampVector) -> Value | None:
    return call.apply(call.operation, _to_naive(call, timestamps))


@register(COMPARISONS, TimestampVector, Const(datetime))
def _compare_timestamps(
    call: Call, timestamps: TimestampVector, constant: datetime, comparison: Any = None
) -> Value | None:
    if type(constant.tzinfo) is not (timezone if timestamps.is_aware else NoneType):
        return None
    naive_constant = constant.replace(tzinfo=None) - (constant.utcoffset() or timedelta())
    return call.apply(comparison or call.operation, _to_naive(call, timestamps), Constant(naive_constant))


@register(COMPARISONS, Const(datetime), TimestampVector)
def _compare_constant_with(call: Call, constant: datetime, timestamps: TimestampVector) -> Value | None:
    return _compare_timestamps(call, timestamps, constant, MIRRORED[call.operation])


def _to_naive(call: Call, timestamps: TimestampVector) -> NumberVector:
    naive, has_nanoseconds = timestamps.to_naive()
    call.guard(has_nanoseconds)
    return naive


@register((Attribute("days"), Attribute("seconds")), timedelta)
def _get_duration_field(call: Call, vector: NumberVector) -> Vector:
    return NumberVector(
        int, _to_days(vector) if call.member_name == "days" else vector.values % _DAY // _SECOND
    )


@register(Method("total_seconds"), timedelta)
def _get_total_seconds(call: Call, vector: NumberVector) -> Vector:
    guard_magnitude(call, vector)
    return NumberVector(float, vector.values / _SECOND)
