"""Gathering rows by index."""

import numpy as np
import pyarrow as pa

from raymr.data import buffers, dictionary
from raymr.data.buffers import Indices
from raymr.kernels.intrinsics import (
    COPY_PADDING,
    ByteArray,
    Int64Array,
    copy_bytes,
    prefetch,
)
from raymr.kernels.jit import kernel
from raymr.kernels.strings import get_string_buffers

MIN_KERNEL_ROW_COUNT = 4096  # below this, one Arrow call is faster than several calls per column
_PREFETCH_DISTANCE = 16


def take_rows(array: pa.Array, indices: Indices) -> pa.Array:
    """Return `array[indices]`. Strings are gathered by a prefetching kernel, and other types by Arrow."""
    if len(indices) >= max(MIN_KERNEL_ROW_COUNT, len(array) // 32):
        if buffers.is_variable_binary(array.type):
            return _take_strings(array, np.ascontiguousarray(indices, np.int64))
        if pa.types.is_struct(array.type) and array.type.num_fields and not array.null_count:
            fields = [take_rows(field, indices) for field in array.flatten()]
            return pa.StructArray.from_arrays(fields, fields=list(array.type))
    return buffers.take_rows(array, indices)


def take_decoded_rows(array: pa.Array, indices: Indices) -> pa.Array:
    """Like `take_rows`, but return dictionary-encoded strings decoded."""
    return dictionary.decode_dictionary(take_rows(array, indices), decode=decode_strings)


def decode_strings(array: pa.Array) -> pa.Array:
    """Return the values of the dictionary-encoded `array`."""
    if array.null_count:
        return array.dictionary_decode()
    return take_rows(array.dictionary, buffers.to_numpy(array.indices))


def _take_strings(strings: pa.Array, indices: Int64Array) -> pa.Array:
    offsets, data = get_string_buffers(strings)
    starts, output_offsets = np.empty(len(indices), np.int64), np.empty(len(indices) + 1, np.int64)
    size = _gather_offsets(offsets, indices, starts, output_offsets)
    offset_dtype = buffers.get_offsets(strings).dtype
    if size > np.iinfo(offset_dtype).max:
        return buffers.take_rows(strings, indices)  # reports the overflow
    output = pa.allocate_buffer(size + COPY_PADDING)
    _copy_strings(data, starts, output_offsets, np.frombuffer(output, np.uint8))
    validity = buffers.take_rows(strings.is_valid(), indices).buffers()[1] if strings.null_count else None
    offset_buffer = pa.py_buffer(output_offsets.astype(offset_dtype, copy=False))
    return pa.Array.from_buffers(strings.type, len(indices), [validity, offset_buffer, output[:size]])


@kernel
def _gather_offsets(
    offsets: Int64Array, indices: Int64Array, starts: Int64Array, output_offsets: Int64Array
) -> int:
    size = 0
    for row in range(indices.size):
        index = np.uint64(indices[row])
        starts[row] = offsets[index]
        output_offsets[row] = size
        size += offsets[index + np.uint64(1)] - offsets[index]
    output_offsets[indices.size] = size
    return size


@kernel
def _copy_strings(data: ByteArray, starts: Int64Array, output_offsets: Int64Array, output: ByteArray) -> None:
    for row in range(starts.size):
        length = output_offsets[row + 1] - output_offsets[row]
        if row + _PREFETCH_DISTANCE < starts.size:
            upcoming = starts[row + _PREFETCH_DISTANCE]
            prefetch(data, upcoming)
            prefetch(data, upcoming + length)
        copy_bytes(data, starts[row], length, output, output_offsets[row])
