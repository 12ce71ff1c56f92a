"""Row-wise concatenation of string columns, which is how lines of CSV and JSON are assembled."""

from collections.abc import Sequence

import numpy as np
import pyarrow as pa

from raymr.data import buffers
from raymr.kernels.intrinsics import COPY_PADDING, ByteArray, Int64Array, copy_bytes
from raymr.kernels.jit import kernel
from raymr.kernels.strings import get_string_buffers


def join_strings(fragments: Sequence[pa.Array | bytes], row_count: int) -> pa.Array:
    """Concatenate `fragments`, which are constants or non-empty columns without nulls, to `large_string`."""
    offset_parts, data_parts, layout = [], [], np.empty((len(fragments), 3), np.int64)
    offset_count = byte_count = output_size = 0
    for index, fragment in enumerate(fragments):
        if is_constant := isinstance(fragment, bytes):
            offsets, data = np.array([0, len(fragment)]), np.frombuffer(fragment, np.uint8)
        else:
            offsets, data = get_string_buffers(fragment)
            data = data[offsets[0] : offsets[-1]]
        layout[index] = offset_count, not is_constant, byte_count - offsets[0]
        offset_parts.append(offsets)
        data_parts.append(data)
        offset_count, byte_count = offset_count + len(offsets), byte_count + len(data)
        output_size += len(data) * (row_count if is_constant else 1)
    output_offsets, output = np.empty(row_count + 1, np.int64), np.empty(output_size + COPY_PADDING, np.uint8)
    data = np.concatenate([*data_parts, np.zeros(COPY_PADDING, np.uint8)])  # so that every copy takes words
    _join_strings(np.concatenate(offset_parts), data, layout.ravel(), output_offsets, output)
    return buffers.from_offsets(pa.large_string(), output_offsets, output[:output_size])


@kernel
def _join_strings(
    offsets: Int64Array, data: ByteArray, layout: Int64Array, output_offsets: Int64Array, output: ByteArray
) -> None:
    """For each fragment, `layout` has its start in `offsets`, its stride there, and its shift in `data`."""
    size = output_offsets[0] = 0
    for row in range(output_offsets.size - 1):
        for entry in range(0, layout.size, 3):
            index = np.uint64(layout[np.uint64(entry)] + row * layout[np.uint64(entry + 1)])
            source = offsets[index] + layout[np.uint64(entry + 2)]
            length = offsets[index + np.uint64(1)] - offsets[index]
            copy_bytes(data, source, length, output, size)
            size += length
        output_offsets[row + 1] = size
