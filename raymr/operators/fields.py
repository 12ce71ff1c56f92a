"""Access to the keys, values and named columns of a batch."""

from collections.abc import Sequence
from functools import cached_property
from typing import Any

import pyarrow as pa

from raymr.data import codec, dictionary, keys, tables
from raymr.data.batch import Batch
from raymr.data.rows import get_fields, get_path_prefixes
from raymr.errors import RecordError
from raymr.operators.vectorized_map import evaluate_vectorized
from raymr.runtime.functions import SerializedFunction
from raymr.runtime.observations import ColumnLookup
from raymr.runtime.task_context import Cursor, TaskContext
from raymr.serialization.snapshot import snapshot

KeyColumns = str | tuple[str, ...]
"""One column name selects scalar keys, and a tuple of names selects tuple keys."""


class BatchColumns:
    """A view of one batch as pairs or as rows. All arrays that it returns are encoded."""

    def __init__(self, batch: Batch, task: TaskContext, operator_id: str) -> None:
        self.records = batch.to_array()
        self._batch = batch
        self._task = task
        self._operator_id = operator_id

    @cached_property
    def _python_records(self) -> list[Any]:
        return self._batch.to_records()

    @cached_property
    def rows(self) -> pa.StructArray:
        if self.records.type == codec.PICKLED:
            return tables.encode_rows(self._python_records)
        return tables.to_rows(self.records)

    @cached_property
    def has_pairs(self) -> bool:
        if self.records.type == codec.PICKLED:
            return all(map(tables.is_pair, self._python_records))
        return codec.is_pair_type(codec.to_comparable(self.records).type) and not self.records.null_count

    def get_pairs(self, advice: str) -> tuple[pa.Array, pa.Array]:
        """Return the keys and the values. Rows with only the columns `key` and `value` count as pairs.

        `advice` ends the error message for a record that is not a pair.
        """
        key, value = self.split_pairs(advice)
        return keys.validate_keys(codec.replace_missing(key)), value

    def get_column(self, name: str) -> pa.Array:
        """Return the column `name` for aggregating or sorting, with a null in place of each NaT or NA."""
        return codec.replace_missing(dictionary.decode_dictionary(self.get_exact_column(name)))

    def get_key(self, by: KeyColumns) -> pa.Array:
        """Return the validated keys that the columns `by` form."""
        if isinstance(by, str):
            return keys.validate_keys(codec.replace_missing(self.get_exact_column(by)))
        return codec.make_tuples([self.get_key(name) for name in by]) if by else pa.nulls(len(self.records))

    def get_partition_key(self, by: KeyColumns) -> pa.Array:
        """Like `get_key`, but `"key"` must mean the first element of a pair, as in later operators."""
        if by == "key" and self.has_pairs and self.rows.type.names[1:] == ["key"]:
            raise RecordError(
                'by="key" is ambiguous for named pairs whose second field is key. Pass by=["key"].'
            )
        return self.get_key(by)

    def get_order_columns(self, by: Sequence[str] | SerializedFunction, values: pa.Array) -> list[pa.Array]:
        """Return the columns to sort by: those that `by` names, or the function `by` applied to `values`."""
        if not isinstance(by, SerializedFunction):
            return [self.get_column(name) for name in by]
        if (sort_keys := evaluate_vectorized(by, values, self._task)) is not None:
            return [codec.replace_missing(sort_keys)]
        fn = self._task.load_function(by)
        with Cursor(self._task, f"the sort key {by.name}") as cursor:
            arguments = cursor.track_items(codec.decode(values), self._batch.origin)
            results = [snapshot(fn(argument)) for argument in arguments]
        return [codec.replace_missing(codec.encode(results))]

    def split_pairs(self, advice: str) -> Sequence[pa.Array]:
        records = codec.to_comparable(self.records)  # unwraps named tuples
        data_type = records.type
        is_key_value_row = codec.is_row(data_type) and tuple(data_type.names) == tables.PAIR_COLUMNS
        if (codec.is_pair_type(data_type) or is_key_value_row) and not records.null_count:
            return records.flatten()
        if not len(records):
            return pa.nulls(0), pa.nulls(0)
        return list(map(codec.encode, zip(*(_to_pair(record, advice) for record in self._python_records))))

    def get_exact_column(self, path: str) -> pa.Array:
        """Return the column or dotted `path` of the records or, for pairs, of their values.

        If it is absent, return nulls and record that: a later batch may have it.
        """
        if path in self._dict_keys:  # avoids encoding all other columns
            columns = {path: codec.encode([row.get(path) for row in self._python_records])}
        else:
            columns = dict(zip(self.rows.type.names, self.rows.flatten()))
            if path not in columns and len(self.records) and self.has_pairs:
                pair_columns = dict(zip(tables.PAIR_COLUMNS, self.split_pairs("")))
                columns = tables.get_columns(pair_columns["value"]) | pair_columns | columns
        column, available = _find_column(columns, path)
        if len(self.records):
            alternatives = tuple(available) if column is None else None
            self._task.add_observation(ColumnLookup(self._operator_id, path, alternatives))
        return pa.nulls(len(self.records)) if column is None else column

    @cached_property
    def _dict_keys(self) -> set[str]:
        """The keys of the records, if these are dicts that were pickled because their keys differ."""
        return tables.get_row_keys(self._python_records) if self.records.type == codec.PICKLED else set()


def _find_column(columns: dict[str, pa.Array], path: str) -> tuple[pa.Array | None, list[str]]:
    """Return the column or nested field at `path`, or None and the paths that exist at that level."""
    if path in columns:
        return columns[path], []
    available = list(columns)
    for prefix in get_path_prefixes(path):
        if prefix in columns:
            column, field_paths = _find_column(_get_nested_fields(columns[prefix]), path[len(prefix) + 1 :])
            if column is not None:
                return column, []
            available += [f"{prefix}.{field_path}" for field_path in field_paths]
    return None, available


def _get_nested_fields(column: pa.Array) -> dict[str, pa.Array]:
    if codec.is_opaque(column.type):
        column = tables.encode_rows([get_fields(value) or {} for value in codec.decode(column)])
    return dict(zip(column.type.names, column.flatten())) if codec.is_row(column.type) else {}


def _to_pair(record: Any, advice: str) -> tuple[Any, ...]:
    if tables.is_pair(record):
        return record
    if (fields := get_fields(record)) and fields.keys() == set(tables.PAIR_COLUMNS):
        return fields["key"], fields["value"]
    if isinstance(record, list) and record and all(map(tables.is_pair, record)):
        advice = "For a function that returns a list of pairs, use flat_map in place of map."
    raise RecordError(
        f"This operator needs (key, value) tuples, but got the {type(record).__name__} {record!r:.100}. "
        + advice
    )
