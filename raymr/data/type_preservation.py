"""Restoring the Arrow types of the columns that a Python function returned unchanged.

Decoding loses types: an int32 and an int64 both become an int. A column of the function's output therefore
takes the type of the input column with the same name, if all its values are unchanged. Rows may also be
the values of pairs. The decoded records are the same with or without the restored types.
"""

import pickle
from collections.abc import Callable, Mapping
from functools import partial

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from pyarrow import types

from raymr.data import buffers, codec
from raymr.data.buffers import Indices
from raymr.data.type_promotion import is_binary, is_list, is_text

_MAX_REPEATED_BYTES = 32 << 20
_MAX_NULL_BYTES = 256  # a null of a fixed-size type takes as much memory as a value
_INFERRED_TYPES = frozenset(codec.SCALARS.values())


def get_native_columns(records: pa.Array) -> dict[str, pa.Array]:
    """Return the Arrow-native columns of the rows in `records`, or nothing if there are no rows."""
    if codec.is_pair_type(records.type):
        records = records.flatten()[1]
    if not codec.is_row(records.type):
        return {}
    return {
        name: column
        for name, column in zip(records.type.names, records.flatten())
        if not (types.is_null(column.type) or codec.is_python_only(column.type))
    }


def may_lose_types(records: pa.Array) -> bool:
    """Return whether decoding and encoding some of `records` could change the type of a column."""
    columns = get_native_columns(records).values()
    return any(column.null_count or column.type not in _INFERRED_TYPES for column in columns)


def restore_types(outputs: pa.Array, inputs: pa.Array, input_indices: Indices) -> pa.Array:
    """Restore the column types of `outputs`, where `outputs[i]` derives from `inputs[input_indices[i]]`."""
    return replace_columns(outputs, get_native_columns(inputs), partial(take_if_unchanged, input_indices))


def replace_columns[T](
    outputs: pa.Array, sources: Mapping[str, T], restore: Callable[[pa.Array, T], pa.Array | None]
) -> pa.Array:
    """Replace each column of `outputs` by `restore(column, sources[name])`, unless that returns None."""
    if codec.is_pair_type(outputs.type) and not outputs.null_count:
        keys, values = outputs.flatten()
        return codec.make_tuples([keys, replace_columns(values, sources, restore)])
    if not codec.is_row(outputs.type) or sources.keys().isdisjoint(outputs.type.names):
        return outputs
    columns = []
    for name, column in zip(outputs.type.names, outputs.flatten()):
        restored = restore(column, sources[name]) if name in sources else None
        columns.append(column if restored is None else restored)
    mask = outputs.is_null() if outputs.null_count else None
    return pa.StructArray.from_arrays(columns, outputs.type.names, mask=mask)


def take_if_unchanged(indices: Indices, column: pa.Array, source: pa.Array) -> pa.Array | None:
    """Return `source.take(indices)` if it decodes to the same values as `column` but has another type.

    A column of only None also takes the type of `source`, which otherwise would depend on whether some batch
    happens to hold only rows that were None already.
    """
    if column.type == source.type or not len(column):
        return None
    if types.is_null(column.type) and pa.nulls(1, source.type).nbytes <= _MAX_NULL_BYTES:
        return pa.nulls(len(column), source.type)
    # One large input value may have thousands of small outputs, so bound the size of each `take`.
    step = len(indices)
    if source.nbytes * (int(np.bincount(indices).max()) - 1) > _MAX_REPEATED_BYTES:
        step = max(1, _MAX_REPEATED_BYTES // max(1, _get_max_value_bytes(source)))
    chunks = []
    for start in range(0, len(indices), step):
        chunks.append(buffers.take_rows(source, indices[start : start + step]))
        if not _decodes_identically(column.slice(start, step), chunks[-1]):
            return None
    return chunks[0] if len(chunks) == 1 else pa.concat_arrays(chunks)


def _get_max_value_bytes(array: pa.Array) -> int:
    """Return an upper bound on the size of one value of `array`."""
    if buffers.is_variable_binary(array.type):
        return buffers.get_max_length(array)
    is_fixed_width = types.is_primitive(array.type) or types.is_decimal(array.type)
    return array.type.bit_width // 8 if is_fixed_width else array.nbytes


def convert_if_lossless(column: pa.Array, data_type: pa.DataType) -> pa.Array | None:
    """Return the encoded `column` converted to `data_type`, or None if that changes a decoded value."""
    try:
        if types.is_null(column.type):
            return pa.nulls(len(column), data_type)
        if _is_same_python_type(column.type, data_type):
            converted = column.cast(data_type)
        else:
            converted = pa.array(codec.decode(column), data_type)
        return converted if _decodes_identically(column, converted) else None
    except pa.ArrowException, ValueError, TypeError, OverflowError:
        return None


def occurs_in_groups(values: pa.Array, groups: Indices, source: pa.Array, source_groups: Indices) -> bool:
    """Return whether each of `values` equals a value of `source` that has the same group number."""
    if not (types.is_primitive(values.type) or is_text(values.type) or types.is_decimal(values.type)):
        values, source = _pickle_each(values), _pickle_each(source)
    elif types.is_float16(values.type):  # Arrow cannot hash these
        values, source = values.view(pa.int16()), source.view(pa.int16())
    distinct_values = values.unique()
    value_codes, source_codes = (pc.index_in(each, distinct_values) for each in (values, source))
    required = groups * len(distinct_values) + buffers.to_numpy(value_codes)
    available = source_groups * len(distinct_values) + buffers.to_numpy(source_codes)
    available = available[buffers.to_mask(source_codes.is_valid())]
    return pc.is_in(buffers.from_numpy(required), buffers.from_numpy(available)).false_count == 0


def _pickle_each(array: pa.Array) -> pa.Array:
    return (
        array if is_binary(array.type) else buffers.from_bytes(list(map(pickle.dumps, codec.decode(array))))
    )


def _decodes_identically(encoded: pa.Array, native: pa.Array) -> bool:
    """Return whether both arrays decode to equal values of the same types. 0.0 differs from -0.0."""
    if encoded.null_count != native.null_count:
        return False
    if encoded.null_count == len(encoded):
        return True
    if encoded.null_count and not encoded.is_null().equals(native.is_null()):
        return False
    if is_list(encoded.type) and is_list(native.type):
        lengths = [pc.list_value_length(array).cast(pa.int64()) for array in (encoded, native)]
        return lengths[0].equals(lengths[1]) and _decodes_identically(encoded.flatten(), native.flatten())
    if types.is_struct(encoded.type) and types.is_struct(native.type):
        if encoded.type.names == native.type.names:
            return all(map(_decodes_identically, encoded.flatten(), native.flatten()))
    elif encoded.type == native.type or _is_same_python_type(encoded.type, native.type):
        try:
            native = native.cast(encoded.type)
        except pa.ArrowInvalid:
            return False
        if types.is_float64(encoded.type):
            encoded, native = encoded.view(pa.int64()), native.view(pa.int64())
        return encoded.equals(native)
    # `encoded` may be a slice, whose encoding depends on values outside it.
    encoded, native = (codec.encode(codec.decode(array)) for array in (encoded, native))
    return encoded.type == native.type and _decodes_identically(encoded, native)


def _is_same_python_type(inferred: pa.DataType, native: pa.DataType) -> bool:
    """Return whether casting between the two scalar types preserves decoded values, when it succeeds."""
    if types.is_decimal(inferred) and types.is_decimal(native):
        return inferred.scale == native.scale
    if types.is_timestamp(inferred) and types.is_timestamp(native):
        return native.tz is None and native.unit != "ns"  # nanoseconds decode to pandas timestamps
    predicates = (types.is_integer, types.is_floating, is_text, is_binary)
    return any(predicate(inferred) and predicate(native) for predicate in predicates)
