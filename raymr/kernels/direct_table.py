"""Direct-address tables, which map integers from a narrow range, or tuples of them, to codes."""

import math
from collections.abc import Sequence

import numpy as np

from raymr.data.buffers import Indices
from raymr.kernels.intrinsics import Int32Array, Int64Array, prefetch
from raymr.kernels.jit import kernel

_PREFETCH_DISTANCE = 32
_SMALL_SLOT_COUNT = 1 << 18  # such a table is cheap however few keys it has
_MAX_COMBINATION_COUNT = 1 << 21


class DirectTable:
    """A `HashTable` for integers from a narrow range. Slot `key - minimum` holds the key's code plus one."""

    def __init__(self) -> None:
        self.key_count = 0
        self._minimum = 0
        self._slots = np.zeros(0, np.int32)

    @property
    def nbytes(self) -> int:
        return self._slots.nbytes

    def extend_range(self, keys: Int64Array) -> bool:
        """Allocate slots for the non-empty `keys`. Return False if the table would be too sparse."""
        low, high = int(keys.min()), int(keys.max()) + 1
        if self.key_count:
            low, high = min(low, self._minimum), max(high, self._minimum + len(self._slots))
        if high - low == len(self._slots):
            return True
        max_key_count = self.key_count + len(keys)
        if high - low > max(_SMALL_SLOT_COUNT, min(16 * max_key_count, 4 * max_key_count + (1 << 22))):
            return False
        padding = len(self._slots) // 2  # so that ascending or descending keys cause few copies
        if self.key_count and low < self._minimum:
            low = max(low - padding, -(2**63))
        else:
            high = min(high + padding, 2**63)
        slots = np.zeros(high - low, np.int32)
        if self.key_count:
            slots[self._minimum - low :][: len(self._slots)] = self._slots
        self._minimum, self._slots = low, slots
        return True

    def insert(self, keys: Int64Array, codes: Indices) -> Indices:
        """Like `HashTable.insert`, for `keys` that `extend_range` has accepted."""
        new_rows = np.empty(len(keys), np.int64)
        new_count = _probe_direct(self._slots, self._minimum, self.key_count, keys, codes, new_rows)
        self.key_count += new_count
        return new_rows[:new_count]

    def find(self, keys: Int64Array, codes: Indices) -> None:
        """Like `HashTable.find`."""
        _probe_direct(self._slots, self._minimum, self.key_count, keys, codes, codes[:0])

    def get_keys(self) -> Int64Array:
        """Return the key of each code."""
        keys, indices = np.empty(self.key_count, np.int64), np.flatnonzero(self._slots)
        keys[self._slots[indices] - 1] = indices + self._minimum
        return keys


class CombinationTable:
    """A `HashTable` for tuples of small non-negative integers, with a slot for each possible tuple."""

    def __init__(self, column_count: int) -> None:
        self.key_count = 0
        self._slots = np.zeros((0,) * column_count, np.int32)

    @property
    def nbytes(self) -> int:
        return self._slots.nbytes

    @staticmethod
    def can_hold(sizes: Sequence[float]) -> bool:
        """Return whether columns with `sizes` values each have few enough combinations."""
        return len(sizes) < _MAX_COMBINATION_COUNT.bit_length() and math.prod(sizes) <= _MAX_COMBINATION_COUNT

    def extend_shape(self, sizes: Sequence[int]) -> bool:
        """Allocate slots for integers below `sizes`. Return False if the table would be too large."""
        previous = self._slots.shape
        shape = tuple(old if size <= old else max(size, old * 3 // 2) for size, old in zip(sizes, previous))
        if shape != previous:
            if not self.can_hold(shape):
                return False
            slots = np.zeros(shape, np.int32)
            slots[tuple(map(slice, previous))] = self._slots
            self._slots = slots
        return True

    def insert(self, columns: Sequence[Indices]) -> tuple[Indices, Indices]:
        """Return the code of each row, and the rows that added a key. `columns` are overwritten."""
        indices, new_rows = columns[0], columns[-1]
        for column, size in zip(columns[1:], self._slots.shape[1:]):
            _append_digits(indices, size, column)
        new_count = _probe_direct(self._slots.ravel(), 0, self.key_count, indices, indices, new_rows)
        self.key_count += new_count
        return indices, new_rows[:new_count]


@kernel
def _append_digits(numbers: Int64Array, base: int, digits: Int64Array) -> None:
    for row in range(numbers.size):
        numbers[row] = numbers[row] * base + digits[row]


@kernel
def _probe_direct(
    slots: Int32Array,
    minimum: int,
    key_count: int,
    keys: Int64Array,
    codes: Int64Array,
    new_rows: Int64Array,
) -> int:
    """Look up each key, and insert absent ones unless `new_rows` is empty. Return how many were inserted."""
    new_count = 0
    for row in range(keys.size):
        if slots.size > _SMALL_SLOT_COUNT:
            prefetch(slots, keys[np.uint64(min(row + _PREFETCH_DISTANCE, keys.size - 1))] - minimum)
        index = np.uint64(keys[row]) - np.uint64(minimum)
        slot = np.int64(slots[index]) if index < np.uint64(slots.size) else np.int64(0)
        if slot == 0 and new_rows.size:
            new_rows[new_count] = row
            new_count += 1
            slots[index] = slot = np.int64(key_count + new_count)
        codes[row] = slot - 1
    return new_count
