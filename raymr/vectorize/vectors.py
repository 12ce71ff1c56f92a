"""Vectors: the value of one IR variable for every row of a batch.

A row to which a statement did not apply holds an arbitrary value. It is safe to compute with, but must be
removed with `take` before the vector is converted to Python objects.
"""

from abc import ABC, abstractmethod
from collections.abc import Callable
from copy import copy
from datetime import date, datetime, timedelta
from decimal import Decimal
from functools import cached_property
from itertools import pairwise, repeat
from types import NoneType
from typing import Any, Self

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from raymr.data import buffers, codec
from raymr.kernels.text import concatenate_ranges
from raymr.vectorize.ir import build_instance

Mask = NDArray[np.bool_]
Indices = NDArray[np.int64]

MAX_ITEMS = 1 << 22
MAX_BYTES = 1 << 27
MIN_ROWS_PER_ENTRY = 8  # for a dictionary to be worth evaluating instead of the rows
NUMBER_DTYPES: dict[type, type] = {
    **dict.fromkeys((int, Decimal, datetime, timedelta), np.int64),
    **{bool: np.bool_, float: np.float64, date: np.int32},
}


class BatchTooLargeError(Exception):
    """An intermediate result would take too much memory. The interpreter would have streamed it."""


def check_size(size: float, limit: int) -> None:
    """Raise `BatchTooLargeError` if `size` exceeds `limit`."""
    if size > limit:
        raise BatchTooLargeError


class Vector(ABC):
    """Values that all have the Python type `value_type`, or are None where `valid` is false."""

    value_type: type = object
    length: int
    valid: Mask | None = None

    def resolve(self) -> Vector:
        """Return the same values in the representation that kernels take."""
        return self

    def take(self, indices: Indices) -> Vector:
        """Return the values at `indices`. They are gathered when first used."""
        return SelectionVector(self, indices)

    def gather(self, indices: Indices) -> Vector:
        """Return the values at `indices` now."""
        result = self._gather(indices)
        result.valid = None if self.valid is None else self.valid[indices]
        return result

    def split_dictionary(self) -> tuple[Vector, Indices] | None:
        """Return a few strings and each row's index among them, if the values are stored that way."""
        return None

    def with_nulls(self, valid: Mask) -> Vector:
        """Return a copy that is None where `valid` is false."""
        result = copy(self)
        result.valid = valid if self.valid is None else valid & self.valid
        return result

    def to_arrow(self) -> pa.Array:
        """Return the array that `codec.encode` would make of the values."""
        if not self.length or (self.valid is not None and not self.valid.any()):
            return pa.nulls(self.length)
        if self.valid is None or self.valid.all():
            return self._encode()
        present = self._gather(np.flatnonzero(self.valid))._encode()
        return present.take(buffers.from_numpy(np.cumsum(self.valid) - 1, ~self.valid))

    def to_list(self) -> list[Any]:
        """Return the values as Python objects."""
        if self.valid is None:
            return self._decode()
        present = iter(self._gather(np.flatnonzero(self.valid))._decode())
        return [next(present) if is_valid else None for is_valid in self.valid.tolist()]

    @abstractmethod
    def _gather(self, indices: Indices) -> Vector:
        """Implement `gather`, disregarding `valid`, as do the next two methods."""

    def _encode(self) -> pa.Array:
        return codec.encode(self._decode())

    def _decode(self) -> list[Any]:
        return codec.decode(self._encode())


class SelectionVector(Vector):
    """The rows `indices` of `base`. Columns that no operation reads are never gathered."""

    def __init__(self, base: Vector, indices: Indices) -> None:
        self.base, self.indices, self.length = base, indices, len(indices)

    @cached_property
    def gathered(self) -> Vector:
        return self.base.gather(self.indices)

    def resolve(self) -> Vector:
        return self.gathered.resolve()

    def to_arrow(self) -> pa.Array:
        return self.gathered.to_arrow()

    def to_list(self) -> list[Any]:
        return self.gathered.to_list()

    def split_dictionary(self) -> tuple[Vector, Indices] | None:
        if isinstance(self.base, StringVector) and self.base.length * MIN_ROWS_PER_ENTRY <= self.length:
            return self.base, self.indices
        inner = self.base.split_dictionary()
        return inner and (inner[0], inner[1].take(self.indices))

    def gather(self, indices: Indices) -> Vector:
        return self.base.gather(self.indices[indices])

    _gather = gather


class ObjectVector(Vector):
    """Python objects of differing types, or of a type that has no other representation."""

    def __init__(self, values: list[Any]) -> None:
        self.values, self.length = values, len(values)

    def _gather(self, indices: Indices) -> Vector:
        return ObjectVector(list(map(self.values.__getitem__, indices.tolist())))

    def _decode(self) -> list[Any]:
        return self.values


class NullVector(Vector):
    """None in every row."""

    value_type = NoneType

    def __init__(self, length: int) -> None:
        self.length, self.valid = length, np.zeros(length, bool)

    def _gather(self, indices: Indices) -> Vector:
        return NullVector(len(indices))

    def _decode(self) -> list[Any]:
        return [None] * self.length


class NumberVector(Vector):
    """Numbers, or dates and times as days or microseconds. A decimal is `values[i] / 10**scale`."""

    def __init__(self, value_type: type, values: NDArray[Any], scale: int = 0) -> None:
        self.value_type, self.values, self.scale, self.length = value_type, values, scale, len(values)

    @cached_property
    def magnitude(self) -> int:
        """An upper bound on the absolute value of integer `values`."""
        values = self.values[:1] if self.values.strides == (0,) else self.values
        return max(int(values.max(initial=0)), -int(values.min(initial=0)))

    def with_magnitude(self, magnitude: int) -> Self:
        """Record a known bound, which spares computing one, and return `self`."""
        self.magnitude = magnitude
        return self

    def _gather(self, indices: Indices) -> Vector:
        return NumberVector(self.value_type, self.values.take(indices), self.scale)

    def _encode(self) -> pa.Array:
        if self.value_type is not Decimal:
            return buffers.from_numpy(self.values).view(codec.SCALARS[self.value_type])
        words = np.empty((self.length, 2), np.int64)
        words[:, 0] = self.values
        np.right_shift(self.values, 63, out=words[:, 1])
        return pa.Array.from_buffers(pa.decimal128(38, self.scale), self.length, [None, pa.py_buffer(words)])

    def _decode(self) -> list[Any]:
        return self.values.tolist() if self.value_type in (bool, int, float) else super()._decode()


class StringVector(Vector):
    """UTF-8 strings as the byte ranges `data[starts[i] : ends[i]]`, so that slicing copies nothing."""

    value_type = str

    def __init__(self, data: NDArray[np.uint8], starts: Indices, ends: Indices) -> None:
        self.data, self.starts, self.ends, self.length = data, starts, ends, len(starts)

    @classmethod
    def from_arrow(cls, array: pa.Array) -> StringVector:
        """Return the strings of `array`, disregarding its nulls."""
        offsets = buffers.get_offsets(array)
        data = np.frombuffer(array.buffers()[2] or b"", np.uint8)[offsets[0] : offsets[-1]]
        offsets = np.subtract(offsets, offsets[0], dtype=np.int64)
        result = cls(data, offsets[:-1], offsets[1:])
        result.array = buffers.from_offsets(pa.large_string(), offsets, data)
        return result

    @classmethod
    def from_terminated(cls, text: bytes | bytearray, length: int) -> StringVector | None:
        """Return the `length` NUL-terminated strings in `text`, or None if it has another number of NULs."""
        data = np.frombuffer(text, np.uint8)
        ends = np.flatnonzero(data == 0)
        return cls(data, np.append(0, ends + 1)[:-1], ends) if len(ends) == length else None

    def compact(self) -> StringVector:
        """Return the same strings with no unused data."""
        return StringVector.from_arrow(self.array)

    @cached_property
    def array(self) -> pa.Array:
        """The strings as a `large_string` array with no nulls."""
        check_size(self.byte_count, MAX_BYTES)
        return concatenate_ranges(self.data, self.starts, self.ends, self.byte_count)

    @cached_property
    def byte_count(self) -> int:
        return int(self.ends.sum() - self.starts.sum())

    @cached_property
    def is_ascii(self) -> bool:
        """Whether all of `data` is ASCII, so that byte offsets are character offsets."""
        return bool(self.data.max(initial=0) < 128)

    def with_ranges(self, starts: Indices, ends: Indices) -> StringVector:
        """Return other substrings of the same `data`."""
        return StringVector(self.data, starts, ends)

    def _gather(self, indices: Indices) -> Vector:
        return self.with_ranges(self.starts.take(indices), self.ends.take(indices))

    def _encode(self) -> pa.Array:
        return self.array


class CompositeVector(Vector):
    """Values that all have the same structure, with a vector for each component."""

    def __init__(
        self, value_type: type, children: list[Vector], length: int, keys: tuple[str, ...] = ()
    ) -> None:
        self.value_type, self.children, self.length, self.keys = value_type, children, length, keys

    def map_children(self, convert: Callable[[Vector], Vector], length: int) -> Self:
        """Return the same structure with other components."""
        return type(self)(self.value_type, list(map(convert, self.children)), length, self.keys)

    def _gather(self, indices: Indices) -> Vector:
        return self.map_children(lambda child: child.take(indices), len(indices))

    def _iter_rows(self) -> Any:
        return (
            zip(*(child.to_list() for child in self.children)) if self.children else repeat((), self.length)
        )


class SequenceVector(CompositeVector):
    """Tuples or lists of one length."""

    def _encode(self) -> pa.Array:
        arrays = [child.to_arrow() for child in self.children]
        if self.value_type is tuple and arrays:
            return codec.make_tuples(arrays)
        if len({array.type for array in arrays}) != 1 or codec.is_python_only(arrays[0].type):
            return super()._encode()
        row_major_order = np.arange(len(arrays) * self.length).reshape(len(arrays), -1).T.ravel()
        items = buffers.take_rows(pa.concat_arrays(arrays), row_major_order)
        return pa.LargeListArray.from_arrays(
            buffers.from_numpy(np.arange(self.length + 1) * len(arrays)), items
        )

    def _decode(self) -> list[Any]:
        return list(map(self.value_type, self._iter_rows()))


class DictVector(CompositeVector):
    """Dicts with the same string `keys`, in the same order."""

    @classmethod
    def from_fields(cls, fields: dict[str, Vector], length: int) -> DictVector:
        """Return the dicts that map each key of `fields` to its vector's value."""
        return cls(dict, list(fields.values()), length, tuple(fields))

    @property
    def fields(self) -> dict[str, Vector]:
        return dict(zip(self.keys, self.children))

    def _encode(self) -> pa.Array:
        if not self.keys:
            return super()._encode()
        return pa.StructArray.from_arrays([child.to_arrow() for child in self.children], self.keys)

    def _decode(self) -> list[Any]:
        return [dict(zip(self.keys, row)) for row in self._iter_rows()]


class InstanceVector(CompositeVector):
    """Instances of one dataclass or named tuple. The only child has their attribute dicts or their items."""

    def _encode(self) -> pa.Array:
        return codec.wrap_states(self.value_type, self.children[0].to_arrow())

    def _decode(self) -> list[Any]:
        return [build_instance(self.value_type, state) for state in self.children[0].to_list()]


class ListVector(Vector):
    """Lists as the ranges `items[starts[i] : ends[i]]`."""

    value_type = list

    def __init__(self, items: Vector, starts: Indices, ends: Indices) -> None:
        self.items, self.starts, self.ends, self.length = items, starts, ends, len(starts)

    @cached_property
    def lengths(self) -> Indices:
        return self.ends - self.starts

    @cached_property
    def min_length(self) -> int:
        return int(self.lengths.min())

    def compact(self, mask: Mask | None) -> FlatListVector:
        """Return the same lists with no unused items. Those where `mask` is false become empty."""
        lengths = self.lengths if mask is None else self.lengths * mask
        offsets = accumulate_lengths(lengths)
        check_size(offsets[-1], MAX_ITEMS)
        indices = np.arange(offsets[-1]) + np.repeat(self.starts - offsets[:-1], lengths)
        return FlatListVector(self.items.take(indices), offsets)

    def _gather(self, indices: Indices) -> Vector:
        return ListVector(self.items, self.starts.take(indices), self.ends.take(indices))

    def _encode(self) -> pa.Array:
        flat = self.compact(None)
        return pa.LargeListArray.from_arrays(buffers.from_numpy(flat.offsets), flat.items.to_arrow())

    def _decode(self) -> list[Any]:
        flat = self.compact(None)
        items = flat.items.to_list()
        return [items[start:end] for start, end in pairwise(flat.offsets.tolist())]


class FlatListVector(ListVector):
    """Lists that are consecutive in `items` and cover all of it."""

    def __init__(self, items: Vector, offsets: Indices) -> None:
        super().__init__(items, offsets[:-1], offsets[1:])
        self.offsets = offsets

    @cached_property
    def item_rows(self) -> Indices:
        """For each item, the index of its list."""
        return np.repeat(np.arange(self.length), self.lengths)

    def compact(self, mask: Mask | None) -> FlatListVector:
        return self if mask is None or not self.lengths[~mask].any() else super().compact(mask)


def accumulate_lengths(lengths: NDArray[Any]) -> Indices:
    """Return zero followed by the running totals of `lengths`."""
    offsets = np.zeros(len(lengths) + 1, np.int64)
    np.cumsum(lengths, out=offsets[1:])
    return offsets
