"""Conversion of Arrow arrays and Python values to vectors."""

import dataclasses
from datetime import date, datetime, timedelta
from decimal import Decimal
from functools import cached_property
from types import NoneType
from typing import Any

import numpy as np
import pyarrow as pa

from raymr.data import buffers, codec
from raymr.data.dictionary import decode_dictionary, is_dictionary_encoded
from raymr.vectorize.vectors import (
    MAX_BYTES,
    MIN_ROWS_PER_ENTRY,
    NUMBER_DTYPES,
    DictVector,
    Indices,
    InstanceVector,
    ListVector,
    Mask,
    NullVector,
    NumberVector,
    ObjectVector,
    SequenceVector,
    StringVector,
    Vector,
    check_size,
)

EPOCH = datetime(1970, 1, 1)
MICROSECOND = timedelta(microseconds=1)
MAX_SCALE = 38
MICROSECONDS_PER_UNIT = {"s": 10**6, "ms": 10**3, "us": 1}
_CODEC_TYPES = frozenset(codec.SCALARS.values())
_ENCODABLE_TYPES = frozenset((*codec.SCALARS, Decimal, tuple, list, dict, NoneType))


class ArrowVector(Vector):
    """An Arrow array, which is converted only if an operation reads it."""

    def __init__(self, array: pa.Array) -> None:
        self.array, self.length = array, len(array)

    def resolve(self) -> Vector:
        return self._resolved

    @cached_property
    def _resolved(self) -> Vector:
        if self.array.null_count == self.length:
            return NullVector(self.length)
        result = _convert_array(self.array) or _UnconvertedVector(self.array)
        if self.array.null_count:
            result.valid = buffers.to_mask(self.array.is_valid())
        return result

    def to_arrow(self) -> pa.Array:
        if self.array.type in _CODEC_TYPES and self.array.null_count < self.length:
            return self.array
        return self._resolved.to_arrow()

    def to_list(self) -> list[Any]:
        return codec.decode(decode_dictionary(self.array))

    def split_dictionary(self) -> tuple[Vector, Indices] | None:
        array = self.array
        if not is_dictionary_encoded(array.type) or array.null_count:
            return None
        if not 0 < len(array.dictionary) * MIN_ROWS_PER_ENTRY <= len(array):
            return None
        return ArrowVector(array.dictionary), buffers.to_numpy(array.indices).astype(np.intp)

    def take_array(self, indices: Indices) -> pa.Array:
        """Return the values at `indices`, in the original Arrow type."""
        return _take_rows(self.array, indices)

    def gather(self, indices: Indices) -> Vector:
        # Structs are gathered lazily. Rows that are selected repeatedly are converted first, and so once.
        if pa.types.is_struct(self.array.type) or len(indices) > self.length or "_resolved" in vars(self):
            return self._resolved.gather(indices)
        return ArrowVector(self.take_array(indices))

    _gather = gather


class _UnconvertedVector(Vector):
    """An Arrow array of a type that no kernel takes."""

    def __init__(self, array: pa.Array) -> None:
        self._array, self.length = array, len(array)

    def _gather(self, indices: Indices) -> Vector:
        return type(self)(_take_rows(self._array, indices))

    def _encode(self) -> pa.Array:
        return self._array if codec.is_python_only(self._array.type) else super()._encode()

    def _decode(self) -> list[Any]:
        return codec.decode(self._array)


class TimestampVector(_UnconvertedVector):
    """Timestamps in UTC or in nanoseconds, which decode to aware datetimes or to pandas timestamps."""

    @property
    def is_aware(self) -> bool:
        return self._array.type.tz is not None

    def to_naive(self) -> tuple[NumberVector, Mask]:
        """Return the naive datetimes that have the same fields, and the rows for which there is none."""
        ticks, unit = buffers.to_numpy(self._array), self._array.type.unit
        if unit != "ns":
            return NumberVector(datetime, ticks * MICROSECONDS_PER_UNIT[unit]), np.zeros(self.length, bool)
        microseconds = ticks // 1000
        return NumberVector(datetime, microseconds), microseconds * 1000 != ticks


def _take_rows(array: pa.Array, indices: Indices) -> pa.Array:
    if len(indices) > len(array):
        check_size(array.nbytes / len(array) * len(indices), MAX_BYTES)
    return buffers.take_rows(array, indices)


def _convert_array(array: pa.Array) -> Vector | None:
    data_type = array.type
    if data_type in (pa.large_string(), pa.string()):
        return StringVector.from_arrow(array)
    if pa.types.is_timestamp(data_type) and (data_type.tz == "UTC" or data_type == pa.timestamp("ns")):
        return TimestampVector(array)
    if pa.types.is_dictionary(data_type):
        indices = buffers.to_numpy(array.indices).astype(np.int64).clip(0, len(array.dictionary) - 1)
        values = ArrowVector(array.dictionary).resolve()
        return values.gather(indices) if values.valid is None else None
    if codec.is_row(data_type) or codec.is_tuple(data_type):
        children: list[Vector] = list(map(ArrowVector, array.flatten()))
        if codec.is_tuple(data_type):
            return SequenceVector(tuple, children, len(array))
        return DictVector(dict, children, len(array), tuple(data_type.names))
    if pa.types.is_list(data_type) or pa.types.is_large_list(data_type):
        offsets = np.frombuffer(array.buffers()[1], np.int32 if pa.types.is_list(data_type) else np.int64)
        offsets = offsets[array.offset :][: len(array) + 1].astype(np.int64)
        items = ArrowVector(array.values[offsets[0] : offsets[-1]])
        return ListVector(items, offsets[:-1] - offsets[0], offsets[1:] - offsets[0])
    return _convert_instances(array) if codec.is_opaque(data_type) else _convert_numbers(array)


def _convert_instances(array: pa.Array) -> InstanceVector | None:
    classes, states = codec.unwrap_states(array) or (set(), array)
    if len(classes) != 1 or not (codec.is_row(states.type) or codec.is_tuple(states.type)):
        return None
    [cls] = classes
    is_record = hasattr(cls, "_fields") if issubclass(cls, tuple) else dataclasses.is_dataclass(cls)
    return InstanceVector(cls, [ArrowVector(states)], len(array)) if is_record else None


def _convert_numbers(array: pa.Array) -> NumberVector | None:
    data_type = array.type
    if pa.types.is_boolean(data_type):
        return NumberVector(bool, buffers.to_mask(array))
    if data_type in (pa.float64(), pa.float32()):
        return NumberVector(float, buffers.to_numpy(array).astype(np.float64, copy=False))
    if data_type == pa.date32():
        return NumberVector(date, buffers.to_numpy(array))
    if pa.types.is_integer(data_type):
        values = buffers.to_numpy(array).astype(np.int64, copy=False)
        return None if data_type == pa.uint64() and values.min() < 0 else NumberVector(int, values)
    if pa.types.is_decimal128(data_type) and 0 <= data_type.scale <= MAX_SCALE:
        words = np.frombuffer(array.buffers()[1], np.int64, 2 * len(array), 16 * array.offset)
        values = words[::2].copy()
        fits = data_type.precision <= 18 or np.array_equal(values >> 63, words[1::2])
        return NumberVector(Decimal, values, data_type.scale) if fits else None
    is_naive_timestamp = pa.types.is_timestamp(data_type) and data_type.tz is None
    if (is_naive_timestamp or pa.types.is_duration(data_type)) and data_type.unit in MICROSECONDS_PER_UNIT:
        ticks = NumberVector(datetime if is_naive_timestamp else timedelta, buffers.to_numpy(array))
        if (factor := MICROSECONDS_PER_UNIT[data_type.unit]) == 1:
            return ticks
        return (
            NumberVector(ticks.value_type, ticks.values * factor)
            if ticks.magnitude * factor < 2**63
            else None
        )
    return None


class _PythonVector(ObjectVector):
    """Python objects that are encoded when an operation first reads them, if they have one type."""

    def resolve(self) -> Vector:
        return self._resolved

    def _encode(self) -> pa.Array:
        return self._array

    @cached_property
    def _array(self) -> pa.Array:
        return codec.encode(self.values)

    @cached_property
    def _resolved(self) -> Vector:
        types = set(map(type, self.values))
        if (
            len(types - {NoneType}) > 1
            or not types <= _ENCODABLE_TYPES
            or codec.contains_type(self._array.type, codec.is_opaque)
        ):
            return ObjectVector(self.values)
        return ArrowVector(self._array).resolve()

    def gather(self, indices: Indices) -> Vector:
        return self._resolved.gather(indices)


def from_values(values: list[Any]) -> Vector:
    """Return a vector of the Python `values`."""
    return _PythonVector(values)


def repeat_value(value: Any, length: int) -> Vector:
    """Return a vector with `value` in each of `length` rows."""
    if value is None:
        return NullVector(length)
    number, scale = to_number(value)
    if number is None:
        return from_values([value]).resolve().take(np.zeros(length, np.int64))
    if type(value) is bool:  # NumPy's logical operations are several times as slow on a stride of 0
        return NumberVector(bool, np.full(length, value))
    values = np.ndarray(
        length, NUMBER_DTYPES[type(value)], np.array(number, NUMBER_DTYPES[type(value)]), strides=0
    )
    return NumberVector(type(value), values, scale)


def to_number(value: Any) -> tuple[Any, int]:
    """Return the representation of `value` in a `NumberVector` and its scale, or None if it has none."""
    number, scale = None, 0
    if type(value) in (bool, float):
        return value, 0
    if type(value) is int:
        number = value
    elif type(value) is date:
        number = (value - EPOCH.date()).days
    elif type(value) is timedelta:
        number = value // MICROSECOND
    elif type(value) is datetime and value.tzinfo is None and not value.fold:
        number = (value - EPOCH) // MICROSECOND
    elif type(value) is Decimal and value.is_finite() and not (value.is_zero() and value.is_signed()):
        scale = -int(value.as_tuple().exponent)
        if 0 <= scale <= MAX_SCALE:
            numerator, denominator = value.as_integer_ratio()
            number = numerator * 10**scale // denominator
    return (number, scale) if number is not None and abs(number) < 2**63 else (None, 0)
