"""Radix partitioning: a stable counting sort of rows by a small integer."""

from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from raymr.data import buffers
from raymr.data.buffers import Indices
from raymr.kernels.intrinsics import COPY_PADDING, ByteArray, Int64Array, copy_bytes
from raymr.kernels.jit import kernel
from raymr.kernels.strings import get_string_buffers
from raymr.kernels.take import MIN_KERNEL_ROW_COUNT, take_rows

_MAX_MEAN_LIST_LENGTH = 8  # scattering a list takes two indices per item


class Partitioning(NamedTuple):
    """The rows of bucket `i` are `indices[offsets[i]:offsets[i + 1]]`, in ascending order."""

    indices: Indices
    offsets: Indices


@dataclass(frozen=True)
class _Permutation:
    """The stable order by `buckets`. Row `i` moves to `positions[i]`, and `indices` is the inverse."""

    buckets: Indices
    bucket_count: int
    positions: Indices

    @cached_property
    def indices(self) -> Indices:
        return partition_rows(self.buckets, self.bucket_count).indices


def partition_rows(buckets: Indices, bucket_count: int) -> Partitioning:
    """Return the rows in order of `buckets`, whose values are in `range(bucket_count)`."""
    return Partitioning(*_sort_buckets(buckets, bucket_count, is_inverse=False))


def partition_array(array: pa.Array, buckets: Indices, bucket_count: int) -> tuple[pa.Array, Indices]:
    """Return `array` in the order of `partition_rows`, and the offsets of the buckets.

    Where possible the values are scattered rather than gathered. That reads them in sequence and writes to
    one position per bucket, so `array` need not fit in the CPU cache.
    """
    positions, offsets = _sort_buckets(buckets, bucket_count, is_inverse=True)
    if np.count_nonzero(np.diff(offsets)) < 2:
        return array, offsets
    return _reorder_column(array, _Permutation(buckets, bucket_count, positions)), offsets


def _reorder_column(column: pa.Array, permutation: _Permutation) -> pa.Array:
    data_type, row_count = column.type, len(column)
    if pa.types.is_null(data_type):
        return column
    if row_count >= MIN_KERNEL_ROW_COUNT and not column.null_count:
        if pa.types.is_struct(data_type) and data_type.num_fields:
            fields = [_reorder_column(field, permutation) for field in column.flatten()]
            return pa.StructArray.from_arrays(fields, fields=list(data_type))
        if buffers.is_variable_binary(data_type):
            return _scatter_strings(column, permutation)
        if pa.types.is_large_list(data_type) and len(column.values) <= _MAX_MEAN_LIST_LENGTH * row_count:
            return _scatter_lists(column, permutation)
        if _has_whole_bytes(data_type):
            return _scatter_values(column, permutation.positions)
    return take_rows(column, permutation.indices)


def _sort_buckets(buckets: Indices, bucket_count: int, is_inverse: bool) -> tuple[Indices, Indices]:
    order, offsets = np.empty(len(buckets), np.intp), np.zeros(bucket_count + 2, np.intp)
    _counting_sort(buckets, offsets, is_inverse, order)
    return order, offsets[:-1]


def _has_whole_bytes(data_type: pa.DataType) -> bool:
    """Return whether `data_type` stores each value as a fixed, positive number of bytes."""
    return pa.types.is_decimal(data_type) or (pa.types.is_primitive(data_type) and data_type != pa.bool_())


def _scatter_values(column: pa.Array, positions: Indices) -> pa.Array:
    width = column.type.byte_width
    values = np.frombuffer(column.buffers()[1], f"V{width}", len(column), column.offset * width)
    output = pa.allocate_buffer(values.nbytes)
    np.frombuffer(output, values.dtype)[positions] = values
    return pa.Array.from_buffers(column.type, len(column), [None, output])


def _scatter_lists(lists: pa.Array, permutation: _Permutation) -> pa.Array:
    lengths, offsets = np.diff(buffers.to_numpy(lists.offsets)), np.zeros(len(lists) + 1, np.int64)
    offsets[1:][permutation.positions] = lengths
    items, _ = partition_array(lists.flatten(), permutation.buckets.repeat(lengths), permutation.bucket_count)
    return pa.LargeListArray.from_arrays(buffers.from_numpy(offsets.cumsum()), items, lists.type)


def _scatter_strings(strings: pa.Array, permutation: _Permutation) -> pa.Array:
    buckets, positions = permutation.buckets, permutation.positions
    offsets, data = get_string_buffers(strings)
    output_offsets = np.empty(len(offsets), np.int64)
    output_offsets[-1] = size = int(offsets[-1] - offsets[0])
    output, (cursors, ends) = pa.allocate_buffer(size), np.zeros((2, permutation.bucket_count), np.int64)
    _copy_to_buckets(
        offsets, data, buckets, positions, cursors, ends, output_offsets, np.frombuffer(output, np.uint8)
    )
    offset_buffer = pa.py_buffer(output_offsets.astype(buffers.get_offsets(strings).dtype, copy=False))
    return pa.Array.from_buffers(strings.type, len(strings), [None, offset_buffer, output])


@kernel
def _counting_sort(buckets: Int64Array, offsets: Int64Array, is_inverse: int, order: Int64Array) -> None:
    """Write the row at each position to `order` or, if `is_inverse`, the position of each row.

    While rows are placed, `offsets[i + 1]` advances from the start of bucket `i` to its end.
    """
    for row in range(buckets.size):
        offsets[np.uint64(buckets[row] + 2)] += 1
    for index in range(2, offsets.size):
        offsets[index] += offsets[index - 1]
    for row in range(buckets.size):
        cursor = np.uint64(buckets[row] + 1)
        position = offsets[cursor]
        order[np.uint64(row if is_inverse else position)] = position if is_inverse else row
        offsets[cursor] = position + 1


@kernel
def _copy_to_buckets(
    offsets: Int64Array,
    data: ByteArray,
    buckets: Int64Array,
    positions: Int64Array,
    cursors: Int64Array,
    ends: Int64Array,
    output_offsets: Int64Array,
    output: ByteArray,
) -> None:
    """`cursors` and `ends` must be zeros. They receive each bucket's byte range in `output`."""
    for row in range(buckets.size):
        ends[np.uint64(buckets[row])] += offsets[row + 1] - offsets[row]
    for index in range(1, ends.size):
        cursors[index] = ends[index - 1]
        ends[index] += ends[index - 1]
    for row in range(buckets.size):
        bucket, start, end = np.uint64(buckets[row]), offsets[row], offsets[row + 1]
        output_offsets[np.uint64(positions[row])] = target = cursors[bucket]
        cursors[bucket] = target + end - start
        # The padding of a copy must not overwrite the next bucket.
        has_padding = target + end - start + COPY_PADDING <= ends[bucket]
        copy_bytes(data[: data.size if has_padding else end], start, end - start, output, target)
