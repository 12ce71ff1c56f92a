"""Strings that are still dictionary-encoded, as Parquet stored them.

Grouping or testing the indices is several times as fast as for the strings. Only vectorized functions and
map-side combining see such columns, and they decode those that they emit. `select` passes them on.
"""

from collections.abc import Callable, Container

import pyarrow as pa

from raymr.data import buffers, codec

_MAX_VALUE_BYTES = 64


def decode_dictionary(
    values: pa.Array,
    kept_fields: Container[str] = (),
    decode: Callable[[pa.Array], pa.Array] = pa.DictionaryArray.dictionary_decode,
) -> pa.Array:
    """Decode the dictionary-encoded strings in `values` and in its nested fields, except `kept_fields`."""
    if is_dictionary_encoded(values.type):
        return decode(values)
    if not (pa.types.is_struct(values.type) and codec.contains_type(values.type, is_dictionary_encoded)):
        return values
    names = values.type.names
    fields = [
        each if name in kept_fields else decode_dictionary(each, decode=decode)
        for name, each in zip(names, values.flatten())
    ]
    return pa.StructArray.from_arrays(fields, names, mask=values.is_null() if values.null_count else None)


def has_short_values(keys: pa.Array) -> bool:
    """Return whether `keys` is dictionary-encoded, and decoding it takes little memory per row."""
    if not (is_dictionary_encoded(keys.type) and len(keys.dictionary)):
        return False
    return buffers.get_max_length(keys.dictionary) <= _MAX_VALUE_BYTES


def is_dictionary_encoded(data_type: pa.DataType) -> bool:
    """Return whether `data_type` is a dictionary of strings."""
    return pa.types.is_dictionary(data_type) and data_type.value_type in (pa.string(), pa.large_string())
