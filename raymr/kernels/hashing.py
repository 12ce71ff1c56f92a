"""A 64-bit key hash that is the same in every process, and for equal keys of different types.

It determines the order of a job's output, so it is raymr's own and does not vary with a library's version.
Unequal keys may collide: nothing relies on the hash alone.
"""

import math
from collections import defaultdict
from datetime import UTC, date, datetime, timedelta
from typing import Any

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from raymr.data import buffers, codec, decimals
from raymr.data.buffers import Words
from raymr.data.keys import decompose_key, deduplicate_keys
from raymr.kernels.intrinsics import ByteArray, Float64Array, Int64Array, UInt64Array, load_double_prefix
from raymr.kernels.jit import inline, kernel
from raymr.kernels.strings import get_string_buffers

_MULTIPLIER = np.uint64(0x9E3779B97F4A7C15)
_NULL_HASH = np.uint64(0x6A09E667F3BCC908)
_NAN_BITS = 0x7FF8 << 48
_CHUNK_BYTES = 64
_WORD_MULTIPLIERS = np.array([pow(int(_MULTIPLIER), power, 2**64) for power in range(2, 10)], np.uint64)
_TICKS_PER_SECOND = {"s": 1, "ms": 10**3, "us": 10**6, "ns": 10**9}
_EPOCH = datetime(1970, 1, 1)
_UTC_EPOCH = _EPOCH.replace(tzinfo=UTC)
_MICROSECOND = timedelta(microseconds=1)


def hash_keys(keys: pa.Array) -> Words:
    """Return a new array with the hash of each of `keys`, which `validate_keys` has accepted."""
    if keys.null_count == len(keys):
        return np.full(len(keys), _NULL_HASH)
    keys = codec.to_comparable(keys)
    hashes = _hash_valid_keys(keys)
    if keys.null_count:
        np.putmask(hashes, buffers.to_mask(keys.is_null()), _NULL_HASH)
    return hashes


def _hash_valid_keys(keys: pa.Array) -> Words:
    data_type = keys.type
    if buffers.is_variable_binary(data_type) or pa.types.is_fixed_size_binary(data_type):
        hashes = np.empty(len(keys), np.uint64)
        _hash_strings(*get_string_buffers(keys), _WORD_MULTIPLIERS, hashes)
        return hashes
    if components := _decompose_keys(keys):
        return hash_keys(codec.make_tuples(components))
    if codec.is_tuple(data_type):
        hashes = np.ones(len(keys), np.uint64)
        for field in keys.flatten():
            _combine_hashes(hashes, hash_keys(field))
        return hashes
    if (integers := _to_integers(keys)) is not None:
        hashes = np.zeros(len(keys), np.uint64)
        _combine_hashes(hashes, integers.astype(np.int64, copy=False).view(np.uint64))
        return hashes
    distinct, indices = deduplicate_keys(keys)
    return _hash_objects(codec.decode(distinct)).take(indices)


def _decompose_keys(keys: pa.Array) -> list[pa.Array] | None:
    """Return `decompose_key` of each of `keys`, as columns, if they are UUIDs, durations or times."""
    if keys.type == pa.uuid():
        return [keys.storage]
    if not (pa.types.is_duration(keys.type) or pa.types.is_time(keys.type)):
        return None
    per_second = _TICKS_PER_SECOND[keys.type.unit]
    seconds, ticks = np.divmod(buffers.to_numpy(keys).astype(np.int64, copy=False), per_second)
    microseconds, nanoseconds = np.divmod(ticks * (10**9 // per_second), 1000)
    if pa.types.is_time(keys.type):
        components = [np.zeros(len(keys), bool), seconds * 10**6 + microseconds]
    else:
        components = [*np.divmod(seconds, 86_400), microseconds, nanoseconds]
    return list(map(buffers.from_numpy, components))


def _to_integers(keys: pa.Array) -> NDArray[Any] | None:
    """Return the integer that each key is hashed as, or None if the keys must be hashed as objects."""
    data_type = keys.type
    if pa.types.is_floating(data_type):
        floats = buffers.to_numpy(keys).astype(np.float64)
        _convert_floats(floats, floats.view(np.int64))
        return floats.view(np.int64)
    if pa.types.is_timestamp(data_type):
        ticks, per_second = buffers.to_numpy(keys), _TICKS_PER_SECOND[data_type.unit]
        return ticks // 1000 if per_second > 10**6 else ticks * (10**6 // per_second)
    if pa.types.is_integer(data_type) or data_type in (pa.bool_(), pa.date32()):
        integers = buffers.to_numpy(keys)
        return None if data_type == pa.uint64() and integers.max() >= 2**63 else integers
    if (unscaled := decimals.to_unscaled(keys)) is not None and 0 <= data_type.scale <= 18:
        integers, fractions = np.divmod(unscaled, 10**data_type.scale)
        return None if fractions.any() else integers
    return None


def _hash_objects(keys: list[Any]) -> Words:
    """Split mixed `keys` into homogeneous columns, so that they are hashed like Arrow-native keys."""
    columns: dict[Any, tuple[list[int], list[Any]]] = defaultdict(lambda: ([], []))
    for index, key in enumerate(keys):
        native = key if type(key) is str and key.isascii() else _to_native_key(key)
        indices, values = columns[len(native) if type(native) is tuple else type(native)]
        indices.append(index)
        values.append(native)
    hashes = np.empty(len(keys), np.uint64)
    for type_or_length, (indices, values) in columns.items():
        if isinstance(type_or_length, int):
            hashes[indices] = hash_keys(codec.make_tuples([codec.encode(field) for field in zip(*values)]))
        else:
            hashes[indices] = hash_keys(codec.encode(values))
    return hashes


def _to_native_key(key: Any) -> Any:
    """Return a value of an Arrow-native type whose hash every key equal to `key` must have."""
    if key is None or isinstance(key, bytes):
        return key and bytes(key)
    if isinstance(key, str):
        return key.encode("utf-8", "surrogatepass")
    if isinstance(key, tuple):
        return tuple(key) or None
    if (components := decompose_key(key)) is not None:
        return components or None
    if key != key:
        return math.nan
    if isinstance(key, datetime):
        epoch = _EPOCH if key.utcoffset() is None else _UTC_EPOCH
        return datetime.__sub__(key, epoch) // _MICROSECOND  # pandas' own subtraction is slow
    if isinstance(key, date):
        return key.toordinal() - _EPOCH.toordinal()
    if -(2**63) <= key < 2**63 and key == int(key):
        return int(key)
    try:
        if float(key) == key:
            return float(key)
    except OverflowError:
        pass
    return hash(key)  # Python's hash of a number depends on its value alone


@inline
def _mix(word: np.uint64) -> np.uint64:
    """Spread every bit of `word` over the high bits, from which buckets are taken."""
    word *= _MULTIPLIER
    word = (word ^ word >> np.uint64(32)) * _MULTIPLIER
    return word ^ word >> np.uint64(29)


@kernel
def _combine_hashes(hashes: UInt64Array, words: UInt64Array) -> None:
    for row in range(hashes.size):
        hashes[row] = _mix(hashes[row] * _MULTIPLIER + words[row])


@kernel
def _convert_floats(floats: Float64Array, bits: Int64Array) -> None:
    """Replace each integral float by that integer, and each NaN by one NaN. `bits` is a view of `floats`."""
    for row in range(floats.size):
        value = floats[row]
        if value != value:
            bits[row] = _NAN_BITS
        elif -(2.0**63) <= value < 2.0**63 and np.float64(np.int64(value)) == value:
            bits[row] = np.int64(value)


@inline
def _sum_weighted_words(
    data: ByteArray, start: int, length: int, multipliers: UInt64Array, index: int
) -> np.uint64:
    """Return the sum of two words at `start`, weighted by the `multipliers` from `index`."""
    low, high = load_double_prefix(data, start, length)
    low_product = (low ^ low >> np.uint64(32)) * multipliers[index]
    return low_product + (high ^ high >> np.uint64(32)) * multipliers[index + 1]


@inline
def _finish_chunk(chunk_sum: np.uint64, chunk_offset: int) -> np.uint64:
    return _mix(chunk_sum + np.uint64(chunk_offset) * _MULTIPLIER) if chunk_offset else chunk_sum


@kernel
def _hash_strings(
    offsets: Int64Array, data: ByteArray, multipliers: UInt64Array, hashes: UInt64Array
) -> None:
    """Sum the weighted words of each 64-byte chunk. Chunks after the first are mixed with their offset."""
    for row in range(hashes.size):
        start = offsets[row]
        length = offsets[row + 1] - start
        total = np.uint64(length) * _MULTIPLIER
        chunk_sum = _sum_weighted_words(data, start, length, multipliers, 0)
        offset = 16
        while offset < length:
            index = offset >> 3 & 6
            if index == 0:
                total += _finish_chunk(chunk_sum, offset - _CHUNK_BYTES)
                chunk_sum = np.uint64(0)
            chunk_sum += _sum_weighted_words(data, start + offset, length - offset, multipliers, index)
            offset += 16
        hashes[row] = _mix(total + _finish_chunk(chunk_sum, max(0, length - 1) & -_CHUNK_BYTES))
