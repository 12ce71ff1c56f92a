"""Factorization of a stream of key arrays, which avoids hashing each row if columns have few values."""

import math

import numpy as np
import pyarrow as pa

from raymr.data import buffers, codec, columns, dictionary
from raymr.data.buffers import Indices
from raymr.kernels.direct_table import CombinationTable
from raymr.kernels.intrinsics import Int32Array, Int64Array
from raymr.kernels.jit import kernel
from raymr.kernels.key_table import KeyTable, flatten_keys
from raymr.kernels.take import take_decoded_rows

_ABSENT, _PENDING = -1, -2


class GroupTable:
    """Assigns consecutive codes to keys, whose type may differ between arrays, in order of first appearance.

    A dictionary-encoded key is hashed once per dictionary entry. For a tuple of such columns and of narrow
    integers, each column has a table of its own, and the combination of their codes is addressed directly.
    """

    def __init__(self, adds_unused_entries: bool = False) -> None:
        """With `adds_unused_entries`, a dictionary-encoded array inserts its whole dictionary, in order."""
        self._adds_unused_entries = adds_unused_entries
        self._table: KeyTable | _ColumnTables | None = None
        self._distinct_keys: list[pa.Array] = []
        self._key_bytes = 0
        self._cached_dictionary: tuple[pa.DataType, pa.Array] | None = None
        self._entry_codes: Indices = np.zeros(0, np.intp)
        """The code of each entry of the cached dictionary and then of null, or `_ABSENT`."""

    def __len__(self) -> int:
        return len(self._table or ())

    @property
    def nbytes(self) -> int:
        return self._key_bytes + (self._table.nbytes if self._table else 0)

    def get_keys(self) -> pa.Array:
        """Return the key of each code."""
        return columns.concat_arrays(self._distinct_keys)

    def insert(self, keys: pa.Array) -> Indices:
        """Return the code of each row of `keys`, which must not be empty."""
        key_columns = _list_key_columns(keys)
        if len(key_columns) == 1 and dictionary.is_dictionary_encoded(key_columns[0].type):
            return self._insert_entries(keys, key_columns[0])
        is_first_tuple = self._table is None and len(key_columns) > 1
        if is_first_tuple and CombinationTable.can_hold(list(map(_count_possible_values, key_columns))):
            self._table = _ColumnTables(keys)
        return self._insert_rows(keys)

    def _insert_entries(self, keys: pa.Array, column: pa.Array) -> Indices:
        """Insert only the first row of each dictionary entry of `column`, the only column of `keys`."""
        if self._cached_dictionary != (keys.type, column.dictionary):
            self._cached_dictionary = keys.type, column.dictionary
            self._entry_codes = np.full(len(column.dictionary) + 1, _ABSENT)
            if self._adds_unused_entries and len(column.dictionary):
                self._entry_codes[:-1] = self._insert_rows(column.dictionary)
        indices = buffers.to_numpy(column.indices).astype(np.int32, copy=False)
        if column.null_count:
            indices = np.where(buffers.to_mask(column.is_null()), len(column.dictionary), indices)
        codes, new_rows = np.empty(len(keys), np.intp), np.empty(len(self._entry_codes), np.intp)
        while new_count := _look_up_codes(self._entry_codes, indices, codes, new_rows):
            rows = new_rows[:new_count]
            self._entry_codes[indices.take(rows)] = self._insert_rows(take_decoded_rows(keys, rows))
        return codes

    def _insert_rows(self, keys: pa.Array) -> Indices:
        if self._table is None:
            self._table = KeyTable(keys)
        elif not self._table.can_insert(keys):
            examples = self._distinct_keys[0][:1], self._distinct_keys[-1][-1:]  # one may be null
            keys = columns.concat_arrays([*examples, keys])[2:]  # converts them to the common type
            if not self._table.can_insert(keys):
                return self._rebuild(keys)
        if (inserted := self._table.insert(keys)) is None:
            return self._rebuild(keys)
        codes, new_rows = inserted
        if len(new_rows):
            self._distinct_keys.append(take_decoded_rows(keys, new_rows))
            self._key_bytes += self._distinct_keys[-1].nbytes
        return codes

    def _rebuild(self, keys: pa.Array) -> Indices:
        """Insert `keys` into a new hash table, after the known keys, which keep their codes."""
        known_count, widened = len(self), columns.concat_arrays([*self._distinct_keys, keys])
        self._table, self._distinct_keys, self._key_bytes = None, [], 0
        return self._insert_rows(widened)[known_count:]


class _ColumnTables:
    """A `KeyTable` for tuples: a `GroupTable` for each column, and the combinations of their codes."""

    def __init__(self, keys: pa.Array) -> None:
        self._layout = _get_tuple_layout(keys)
        self._tables = [GroupTable(adds_unused_entries=True) for _ in _list_key_columns(keys)]
        self._combinations = CombinationTable(len(self._tables))

    def __len__(self) -> int:
        return self._combinations.key_count

    @property
    def nbytes(self) -> int:
        return self._combinations.nbytes + sum(table.nbytes for table in self._tables)

    def can_insert(self, keys: pa.Array) -> bool:
        return _get_tuple_layout(keys) == self._layout

    def insert(self, keys: pa.Array) -> tuple[Indices, Indices] | None:
        """Like `KeyTable.insert`, but return None if there are too many combinations."""
        codes = [table.insert(column) for table, column in zip(self._tables, _list_key_columns(keys))]
        if not self._combinations.extend_shape(list(map(len, self._tables))):
            return None
        return self._combinations.insert(codes)


def _list_key_columns(keys: pa.Array) -> list[pa.Array]:
    """Return the columns that determine `keys`: its scalars, and the tuples that have nulls."""
    return [each for each in flatten_keys(keys) if each.null_count or not codec.is_tuple(each.type)]


def _get_tuple_layout(keys: pa.Array) -> list[tuple[int, bool] | None]:
    """Return the length of each tuple in `keys` and whether it has nulls, and None for each scalar."""
    return [
        (each.type.num_fields, each.null_count > 0) if codec.is_tuple(each.type) else None
        for each in flatten_keys(keys)
    ]


def _count_possible_values(column: pa.Array) -> float:
    """Return the size of the dictionary or the integer range of `column`, or infinity if it has neither."""
    if dictionary.is_dictionary_encoded(column.type):
        return len(column.dictionary) + 1
    if buffers.is_integer_backed(column.type):
        integers = buffers.to_numpy(column)
        return int(integers.max()) - int(integers.min()) + 1
    return math.inf


@kernel
def _look_up_codes(table: Int64Array, indices: Int32Array, codes: Int64Array, new_rows: Int64Array) -> int:
    """Set `codes` to `table[indices]`. List the first row of each absent entry, and return their count."""
    new_count = 0
    for row in range(indices.size):
        index = np.uint32(indices[row])
        codes[row] = code = table[index]
        if code == _ABSENT:
            table[index] = _PENDING
            new_rows[new_count] = row
            new_count += 1
    return new_count
