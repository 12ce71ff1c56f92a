"""Deduplication: group by the record or by key columns, and keep the first record of each group."""

import dataclasses
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import chain
from numbers import Number
from typing import Any

import numpy as np
import pyarrow as pa

from raymr.data import codec, columns, keys, rows
from raymr.data.batch import ArrowBatch, Batch
from raymr.data.dictionary import decode_dictionary, is_dictionary_encoded
from raymr.kernels.factorize import find_first_rows
from raymr.kernels.group_table import GroupTable
from raymr.kernels.take import take_decoded_rows, take_rows
from raymr.operators.fields import BatchColumns, KeyColumns
from raymr.operators.pipeline import Batches
from raymr.runtime.task_context import TaskContext
from raymr.shuffle.reader import Groups

# The first element of a tuple that stands for an unhashable container.
_DICT_TAG, _LIST_TAG, _SET_TAG = "\x1fdict", "\x1flist", "\x1fset"
_ARRAY_TAG, _OBJECT_TAG = "\x1farray", "\x1fobject"


@dataclass(frozen=True)
class DistinctKeyExtractor:
    observation_id: str
    by: KeyColumns | None
    row_columns: tuple[str, ...] | None
    """If set, the key is the tuple of these columns, which are the whole row, and no value is shuffled."""

    def __call__(self, batch: Batch, task: TaskContext) -> pa.Array:
        batch_columns = BatchColumns(batch, task, self.observation_id)
        records = batch_columns.records
        if self.row_columns:
            return codec.make_tuples([batch_columns.get_key(self.row_columns), pa.nulls(len(records))])
        key = (
            batch_columns.get_partition_key(self.by)
            if self.by
            else keys.validate_keys(_freeze_array(records))
        )
        return codec.make_tuples([key, records])


@dataclass(frozen=True)
class FirstRecord:
    """The reduction and combiner that keep the first record of each key."""

    row_columns: tuple[str, ...] | None
    name = "distinct"

    def create_table(self, task: TaskContext, raw: bool) -> FirstRecordTable:
        return FirstRecordTable(task.options.buffer_bytes)

    def to_partial_states(self, keyed: pa.Array, task: TaskContext) -> pa.Array:
        return decode_dictionary(keyed)

    def reduce(self, groups: Iterator[Groups], task: TaskContext, raw: bool) -> Batches:
        for block in task.track_progress(groups, lambda block: len(block.values)):
            if self.row_columns:
                records = pa.StructArray.from_arrays(block.keys.flatten(), self.row_columns)
            else:
                records = take_rows(block.values, find_first_rows(block.codes, len(block.keys)))
            yield ArrowBatch(records[1:] if block.continues_previous_group else records)


class FirstRecordTable:
    """A map task's partial deduplication."""

    def __init__(self, max_bytes: int) -> None:
        self.row_count = 0
        self._max_bytes = max_bytes
        self._groups = GroupTable()
        self._records: list[pa.Array] = []
        self._record_bytes = 0

    @property
    def is_full(self) -> bool:
        return self._groups.nbytes + self._record_bytes > self._max_bytes

    def add_rows(self, keyed: pa.Array) -> None:
        key, records = keyed.flatten()
        known_count, codes = len(self._groups), self._groups.insert(key)
        self.row_count += len(key)
        if new_count := len(self._groups) - known_count:
            if pa.types.is_null(records.type):
                records = records[:new_count]
            else:
                indices = np.flatnonzero(codes >= known_count)
                indices = indices.take(find_first_rows(codes.take(indices) - known_count, new_count))
                records = take_decoded_rows(records, indices)
            self._records.append(records)
            self._record_bytes += records.nbytes

    def finish(self) -> pa.Array:
        return codec.make_tuples([self._groups.get_keys(), columns.concat_arrays(self._records)])


def _freeze_array(records: pa.Array) -> pa.Array:
    """Return the array that `_freeze_value` would give, without decoding rows and tuples of scalars."""
    data_type = records.type
    is_key_type = keys.get_type_class(data_type) or is_dictionary_encoded(data_type)
    if is_key_type and data_type != pa.time64("ns"):  # a Python time has no nanoseconds
        return records
    if codec.is_tuple(data_type) and data_type.num_fields and not records.null_count:
        return codec.make_tuples([_freeze_array(field) for field in records.flatten()])
    if codec.is_row(data_type):
        fields = dict(zip(data_type.names, records.flatten()))
        parts = [_repeat_string(_DICT_TAG, len(records))]
        for name in sorted(fields, key=_get_sort_key):
            parts += [_repeat_string(name, len(records)), _freeze_array(fields[name])]
        names, mask = codec.make_tuples(parts).type.names, records.is_null() if records.null_count else None
        return pa.StructArray.from_arrays(parts, names, mask=mask)
    return codec.encode([_freeze_value(record) for record in codec.decode(records)])


def _repeat_string(value: str, count: int) -> pa.Array:
    return take_rows(codec.encode([value]), np.zeros(count, np.intp))


def _freeze_value(value: Any) -> Any:
    """Return a valid key that equals another record's exactly if the records are equal."""
    if isinstance(value, dict):
        items = [(_freeze_value(name), _freeze_value(item)) for name, item in value.items()]
        return (_DICT_TAG, *chain.from_iterable(sorted(items, key=lambda item: _get_sort_key(item[0]))))
    if isinstance(value, tuple):
        return tuple(map(_freeze_value, value))
    if isinstance(value, list):
        return (_LIST_TAG, *map(_freeze_value, value))
    if isinstance(value, set | frozenset):
        return (_SET_TAG, *sorted(map(_freeze_value, value), key=_get_sort_key))
    if isinstance(value, np.ndarray):
        return _ARRAY_TAG, _freeze_value(value.tolist())
    if (fields := rows.get_fields(value)) is not None:
        ignored = _list_uncompared_fields(type(value))
        compared = {name: field for name, field in fields.items() if name not in ignored}
        return _OBJECT_TAG, type(value).__qualname__, *_freeze_value(compared)
    return value


def _list_uncompared_fields(cls: type) -> list[str]:
    """Return the fields of a dataclass or attrs class that its `__eq__` ignores."""
    if dataclasses.is_dataclass(cls):
        return [field.name for field in dataclasses.fields(cls) if not field.compare]
    return [attribute.name for attribute in getattr(cls, "__attrs_attrs__", ()) if not attribute.eq]


def _get_sort_key(key: Any) -> tuple[int, str]:
    """Return a total order in which equal numbers, such as 1 and 1.0, have the same position."""
    return hash(key) if isinstance(key, Number) and key == key else 0, repr(key)
