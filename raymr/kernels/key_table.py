"""A hash table of Arrow keys. Each key is normalized to 64-bit words that are equal only if the keys are.

| Column | Words |
|---|---|
| integer, boolean, temporal | the value |
| float | its bits, with one zero and one NaN |
| decimal128, UUID | its 16 bytes |
| string, binary | up to 15 bytes and their count, or a reference into a `StringTable` |
| any other | its index in a dict of Python objects |

A tuple is its columns side by side. A column that has nulls takes one more word, for its validity.
"""

from collections.abc import Iterator
from typing import Any

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from raymr.data import buffers, codec, decimals, dictionary
from raymr.data.buffers import Indices, Words
from raymr.data.keys import canonicalize_key, deduplicate_keys
from raymr.kernels.direct_table import DirectTable
from raymr.kernels.hash_table import HashTable, StringTable
from raymr.kernels.intrinsics import ByteArray, Int64Array, UInt64Array, load_double_prefix
from raymr.kernels.jit import kernel
from raymr.kernels.sort_keys import normalize_floats
from raymr.kernels.strings import get_string_buffers
from raymr.kernels.take import decode_strings

_BLOCK_ROWS = 32768  # their words stay in the CPU cache between normalization and probing
_MAX_INLINE_BYTES = 15
_MOSTLY_NEW_FRACTION = 0.95
_PYTHON_KEY_BYTES = 200  # an estimate for a dict entry and its key


class KeyTable:
    """Assigns consecutive codes to distinct keys, in order of first insertion."""

    def __init__(self, keys: pa.Array) -> None:
        """Create an empty table for keys that have the types and the nullable columns of `keys`."""
        columns = flatten_keys(keys)
        self._type_classes = [_get_type_class(column.type) for column in columns]
        self._encoders = [_create_encoder(column.type) for column in columns]
        self._is_nullable = list(map(_has_nulls, columns))
        self._table = HashTable(sum(encoder.width for encoder in self._encoders) + sum(self._is_nullable))
        is_integer = self._table.width == 1 and buffers.is_integer_backed(columns[-1].type)
        self._direct_table = DirectTable() if is_integer else None
        """Used instead of the hash table for as long as the keys are integers from a narrow range."""

    def __len__(self) -> int:
        return (self._direct_table or self._table).key_count

    @property
    def nbytes(self) -> int:
        return (self._direct_table or self._table).nbytes + sum(encoder.nbytes for encoder in self._encoders)

    def can_find(self, keys: pa.Array) -> bool:
        """Return whether `keys` are normalized to the same words as equal keys of this table."""
        return self._type_classes == [_get_type_class(column.type) for column in flatten_keys(keys)]

    def can_insert(self, keys: pa.Array) -> bool:
        """Return whether `can_find(keys)`, and only nullable columns have nulls."""
        has_nulls = map(_has_nulls, flatten_keys(keys))
        return self.can_find(keys) and all(map(bool.__le__, has_nulls, self._is_nullable))

    def insert(self, keys: pa.Array) -> tuple[Indices, Indices]:
        """Return the code of each row of `keys`, and the rows that added a key."""
        if not (self._table.width and len(keys)):  # all keys are equal
            is_new = bool(len(keys) and not len(self))
            self._table.key_count += is_new
            return np.zeros(len(keys), np.intp), np.zeros(int(is_new), np.intp)
        codes, columns = np.empty(len(keys), np.intp), flatten_keys(keys)
        if self._direct_table:
            if self._direct_table.extend_range(integers := _to_int64(columns[-1])):
                return codes, self._direct_table.insert(integers, codes)
            known_keys, self._direct_table = self._direct_table.get_keys(), None
            self._table.insert(known_keys.view(np.uint64), np.empty(len(known_keys), np.intp))
        new_rows = []
        for block, words in self._normalize_blocks(columns, insert=True):
            new_rows.append(self._table.insert(words, codes[block]) + block.start)
            if block.start == 0 and len(new_rows[0]) > _MOSTLY_NEW_FRACTION * block.stop:
                remaining_count = len(keys) - block.stop  # one allocation saves resizing several times
                self._table.reserve(remaining_count, remaining_count * self._table.width)
        return codes, np.concatenate(new_rows)

    def find(self, keys: pa.Array) -> Indices:
        """Return the code of each row of `keys`, or -1 if its key is absent."""
        codes, columns = np.empty(len(keys), np.intp), flatten_keys(keys)
        if not self._table.width:
            codes[:] = len(self) - 1
        elif self._direct_table:
            self._direct_table.find(_to_int64(columns[-1]), codes)
        else:
            for block, words in self._normalize_blocks(columns, insert=False):
                self._table.find(words, codes[block])
        for column, is_nullable in zip(columns, self._is_nullable):
            if _has_nulls(column) and not is_nullable:
                codes[buffers.to_mask(column.is_null())] = -1
        return codes

    def _normalize_blocks(self, columns: list[pa.Array], insert: bool) -> Iterator[tuple[slice, Words]]:
        row_count = len(columns[0])
        matrix = np.empty((min(row_count, _BLOCK_ROWS), self._table.width), np.uint64)
        for start in range(0, row_count, _BLOCK_ROWS):
            block = slice(start, min(start + _BLOCK_ROWS, row_count))
            words, index = matrix[: block.stop - start], 0
            for column, encoder, is_nullable in zip(columns, self._encoders, self._is_nullable):
                if not (encoder.width or is_nullable):
                    continue
                values = column[block]
                encoder.encode(values, words, index, insert)
                index += encoder.width
                if is_nullable:
                    is_valid = buffers.to_numpy(values.is_valid())
                    for value_index in range(index - encoder.width, index):
                        words[:, value_index] *= is_valid
                    words[:, index] = is_valid
                    index += 1
            yield block, words.ravel()


def flatten_keys(keys: pa.Array) -> list[pa.Array]:
    """Return `keys` in comparable form, followed by the columns of a tuple, recursively."""
    keys = codec.to_comparable(keys)
    if codec.is_tuple(keys.type):
        return [keys, *(column for field in keys.flatten() for column in flatten_keys(field))]
    return [keys]


def _to_int64(column: pa.Array) -> Int64Array:
    return buffers.to_numpy(column).astype(np.int64, copy=False)


def _has_nulls(column: pa.Array) -> bool:
    return column.null_count > 0 and not pa.types.is_null(column.type)


def _get_type_class(data_type: pa.DataType) -> object:
    """Return a value that is equal for the types whose equal keys have the same words."""
    if codec.is_tuple(data_type):
        return "tuple", data_type.num_fields
    if pa.types.is_integer(data_type) and data_type != pa.uint64():
        return "integer"
    if pa.types.is_floating(data_type):
        return "float"
    if data_type in (pa.string(), pa.large_string()) or dictionary.is_dictionary_encoded(data_type):
        return "string"
    if buffers.is_variable_binary(data_type):
        return "binary"
    return "object" if codec.is_opaque(data_type) else str(data_type)


class _Encoder:
    """Normalizes one column. This base class is for those with no words: tuples and the null type."""

    width = 0

    @property
    def nbytes(self) -> int:
        return 0

    def encode(self, values: pa.Array, words: Words, index: int, insert: bool) -> None:
        """Write `values` to `words[:, index : index + self.width]`. Unless `insert`, keep no state."""


class _NumberEncoder(_Encoder):
    width = 1

    def encode(self, values: pa.Array, words: Words, index: int, insert: bool) -> None:
        numbers: NDArray[Any] = buffers.to_numpy(values)
        words[:, index] = normalize_floats(numbers) if pa.types.is_floating(values.type) else numbers


class _DoubleWordEncoder(_Encoder):
    width = 2

    def encode(self, values: pa.Array, words: Words, index: int, insert: bool) -> None:
        halves = decimals.get_words(values)
        words[:, index], words[:, index + 1] = halves[::2], halves[1::2]


class _StringEncoder(_Encoder):
    width = 2

    def __init__(self) -> None:
        self._long_strings = StringTable()

    @property
    def nbytes(self) -> int:
        return self._long_strings.nbytes

    def encode(self, values: pa.Array, words: Words, index: int, insert: bool) -> None:
        if dictionary.is_dictionary_encoded(values.type):
            values = decode_strings(values)
        strings, long_rows = get_string_buffers(values), np.empty(len(values), np.int64)
        long_rows = long_rows[: _pack_strings(*strings, words.ravel()[index:], words.shape[1], long_rows)]
        if len(long_rows):
            words[:, index][long_rows] = self._long_strings.get_references(strings, long_rows, insert)


class _ObjectEncoder(_Encoder):
    width = 1

    def __init__(self) -> None:
        self._codes: dict[Any, int] = {}

    @property
    def nbytes(self) -> int:
        return _PYTHON_KEY_BYTES * len(self._codes)

    def encode(self, values: pa.Array, words: Words, index: int, insert: bool) -> None:
        distinct, indices = deduplicate_keys(values)
        keys, known = map(canonicalize_key, codec.decode(distinct)), self._codes
        codes = [known.setdefault(key, len(known)) if insert else known.get(key, -1) for key in keys]
        words[:, index] = np.array(codes, np.int64).take(indices)


def _create_encoder(data_type: pa.DataType) -> _Encoder:
    if codec.is_tuple(data_type) or pa.types.is_null(data_type):
        return _Encoder()
    if buffers.is_integer_backed(data_type) or pa.types.is_floating(data_type) or data_type == pa.bool_():
        return _NumberEncoder()
    if pa.types.is_decimal(data_type) or pa.types.is_fixed_size_binary(data_type) or data_type == pa.uuid():
        return _DoubleWordEncoder() if data_type.byte_width == 16 else _StringEncoder()
    if buffers.is_variable_binary(data_type) or dictionary.is_dictionary_encoded(data_type):
        return _StringEncoder()
    return _ObjectEncoder()


@kernel
def _pack_strings(
    offsets: Int64Array, data: ByteArray, words: UInt64Array, stride: int, long_rows: Int64Array
) -> int:
    """Write two words per string. List the strings that do not fit in `long_rows`, and return their count."""
    long_count = 0
    for row in range(long_rows.size):
        start = offsets[row]
        length = offsets[row + 1] - start
        index = np.uint64(row * stride)
        words[index], high = load_double_prefix(data, start, length)
        words[index + np.uint64(1)] = high | np.uint64(length) << np.uint64(56)
        if length > _MAX_INLINE_BYTES:
            words[index + np.uint64(1)] = ~np.uint64(0)
            long_rows[long_count] = row
            long_count += 1
    return long_count
