"""Loops over strings that are given as byte ranges `data[starts[i] : ends[i]]`."""

import numpy as np
import pyarrow as pa

from raymr.data import buffers
from raymr.kernels.intrinsics import (
    COPY_PADDING,
    BoolArray,
    ByteArray,
    Int64Array,
    copy_bytes,
    count_trailing_zeros,
    load_prefix,
)
from raymr.kernels.jit import inline, kernel

NO_POINT, NOT_A_NUMBER = -1, -2
_MAX_DIGITS = 18
_LOW_BITS, _HIGH_BITS = np.uint64(0x0101010101010101), np.uint64(0x8080808080808080)
_GATHER_HIGH_BITS = np.uint64(0x0002040810204081)  # the product has each byte's high bit in its top byte


def concatenate_ranges(data: ByteArray, starts: Int64Array, ends: Int64Array, byte_count: int) -> pa.Array:
    """Return the strings, which total `byte_count` bytes, as a `large_string` array."""
    offsets, output = np.empty(len(starts) + 1, np.int64), np.empty(byte_count + COPY_PADDING, np.uint8)
    _copy_ranges(data, starts, ends, offsets, output)
    return buffers.from_offsets(pa.large_string(), offsets, output[:byte_count])


def split_lines(text: bytes) -> pa.Array:
    """Return the newline-terminated lines of the UTF-8 `text`, without their newlines."""
    data = np.frombuffer(text, np.uint8)
    ends = np.flatnonzero(data == ord("\n"))
    starts = np.concatenate([[0], ends + 1])
    return concatenate_ranges(data, starts[:-1], ends, int(starts[-1]) - len(ends))


def split_ranges(
    data: ByteArray,
    starts: Int64Array,
    ends: Int64Array,
    separators: bytes,
    keeps_empty: bool,
    max_count: int,
) -> tuple[Int64Array, Int64Array, Int64Array]:
    """Split each string at every byte of the ASCII `separators`, into at most `max_count` fields in total.

    Return `offsets` and the starts and ends of the fields. String `i` has `offsets[i] : offsets[i + 1]`.
    """
    is_separator = np.zeros(256, np.bool_)
    is_separator[list(separators)] = True
    pivot = separators[0] if len(separators) == 1 else 0
    limit = max(each ^ pivot for each in separators) + 1
    offsets = np.empty(len(starts) + 1, np.int64)
    field_starts, field_ends = np.empty(max_count + 1, np.int64), np.empty(max_count + 1, np.int64)
    count = _split_ranges(
        data, starts, ends, is_separator, pivot, limit, keeps_empty, offsets, field_starts, field_ends
    )
    return offsets, field_starts[:count], field_ends[:count]


@inline
def _mark_bytes(data: ByteArray, start: int, length: int, pivot: int, limit: int) -> np.uint64:
    """Return a mask with bit `i` set if `data[start + i] ^ pivot < limit`, for `i < length <= 64`."""
    mask = np.uint64(0)
    for offset in range(0, length, 8):
        word = load_prefix(data, start + offset, length - offset) ^ np.uint64(pivot) * _LOW_BITS
        is_below = ~((word & ~_HIGH_BITS) + np.uint64(128 - limit) * _LOW_BITS | word) & _HIGH_BITS
        mask |= is_below * _GATHER_HIGH_BITS >> np.uint64(56) << np.uint64(offset)
    return mask & ~np.uint64(0) >> np.uint64(64 - length)


@kernel
def _split_ranges(
    data: ByteArray,
    starts: Int64Array,
    ends: Int64Array,
    is_separator: BoolArray,
    pivot: int,
    limit: int,
    keeps_empty: int,
    offsets: Int64Array,
    field_starts: Int64Array,
    field_ends: Int64Array,
) -> int:
    """Visit only the bytes that `_mark_bytes` selects. A slot is overwritten until its field is complete."""
    count = 0
    for row in range(starts.size):
        offsets[row] = count
        start, end = starts[row], ends[row]
        for base in range(starts[row], end, 64):
            mask = _mark_bytes(data, base, min(64, end - base), pivot, limit)
            while mask:
                position = base + count_trailing_zeros(mask)
                mask &= mask - np.uint64(1)
                if is_separator[data[np.uint64(position)]]:
                    field_starts[np.uint64(count)], field_ends[np.uint64(count)] = start, position
                    count += position + keeps_empty > start
                    start = position + 1
        field_starts[np.uint64(count)], field_ends[np.uint64(count)] = start, end
        count += end + keeps_empty > start
    offsets[starts.size] = count
    return count


@kernel
def _copy_ranges(
    data: ByteArray, starts: Int64Array, ends: Int64Array, offsets: Int64Array, output: ByteArray
) -> None:
    """Concatenate the strings into `output`, and store where each starts and the last ends in `offsets`."""
    size = 0
    for row in range(starts.size):
        offsets[row] = size
        length = ends[row] - starts[row]
        copy_bytes(data, starts[row], length, output, size)
        size += length
    offsets[starts.size] = size


@kernel
def parse_numbers(
    data: ByteArray, starts: Int64Array, ends: Int64Array, digits: Int64Array, scales: Int64Array
) -> None:
    """Parse plain decimal numbers, such as "-12.50", into their signed `digits` and `scales`.

    The scale is `NO_POINT` for an integer. It is `NOT_A_NUMBER` for any other syntax, for more than 18
    digits, and for a negative zero.
    """
    for row in range(starts.size):
        start, end = starts[row], ends[row]
        is_negative = start < end and data[start] == 45  # "-"
        start += is_negative
        value, scale, digit_count = 0, NO_POINT, end - start
        for position in range(start, end):
            digit = np.int64(data[np.uint64(position)]) - 48  # "0"
            if 0 <= digit <= 9:
                value = value * 10 + digit  # type: ignore[assignment]
            elif digit == -2 and scale == NO_POINT:  # "."
                scale, digit_count = end - position - 1, digit_count - 1
            else:
                digit_count = 0
                break
        is_valid = 0 < digit_count <= _MAX_DIGITS and not (is_negative and value == 0)
        digits[row] = (-value if is_negative else value) * is_valid
        scales[row] = scale if is_valid else NOT_A_NUMBER
