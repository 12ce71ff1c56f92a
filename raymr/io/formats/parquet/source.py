"""Parquet files: a record is a row, and a task reads whole row groups."""

import math
from collections.abc import Iterator
from functools import partial
from itertools import groupby
from operator import add
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from raymr.data import buffers, dictionary, periods, tables, type_promotion
from raymr.data.batch import ArrowBatch, Batch, Origin
from raymr.errors import InputError, UsageError
from raymr.io.formats.file_source import Paths, TableSource
from raymr.io.formats.hive import discovery
from raymr.io.formats.parquet import int96, row_filter
from raymr.io.formats.parquet.footer import Footer, ParquetFile, RowGroup, open_reader, read_footer
from raymr.io.formats.parquet.schema import convert_column, unify_column_types
from raymr.io.formats.text.offsets import create_lazy_lookup
from raymr.io.formats.type_arguments import parse_column_types
from raymr.io.reader import Split

_MAX_BATCH_ROWS = 256 << 10
_MIN_BATCH_BYTES, _MAX_BATCH_BYTES = 8 << 20, 48 << 20
_MIN_FIXED_WIDTH_BATCH_BYTES = 16 << 20  # needs no margin for rows that are larger than the previous ones
_BATCH_BYTES_PER_COLUMN = 512 << 10  # Arrow decodes less than this at half the speed
_PROBE_BATCH_ROWS = 256  # a footer does not give the decoded size of strings, so a first batch measures it
# Arrow hashes each dictionary that it keeps. That is worthwhile for a column with this many rows, if its
# dictionary and indices take at most this many bytes per row.
_MIN_DICTIONARY_ROWS = 16 << 10
_MAX_ENCODED_ROW_BYTES = 5


class ParquetSource(TableSource):
    is_columnar = True
    _DRIVER_ATTRIBUTES = (*TableSource._DRIVER_ATTRIBUTES, "_footers", "_pruning_predicate")

    def __init__(self, paths: Paths, *, filter: Any = None, types: Any = None, **options: Any) -> None:
        super().__init__(paths, **options)
        self._filter = None if filter is None else row_filter.parse_filter(filter)
        self._required_types = parse_column_types(types)
        self._pruning_predicate: pc.Expression | None = None
        self._footers: list[Footer] = []
        self._int96_unit = "us"

    def resolve(self) -> None:
        super().resolve()
        files = [file for file in self._files if file.size]
        self._footers = self._map_files(read_footer, files)
        self._int96_unit = self._choose_int96_unit()
        if self._int96_unit != "us":
            self._footers = self._map_files(partial(read_footer, int96_unit=self._int96_unit), files)
        self._column_types, self._column_errors = unify_column_types(self._footers, self._required_types)
        self._check_required_types()
        self._select_columns(self._column_types)
        if self._filter is not None and self._footers:
            self._bind_filter(self._filter)
        if footer := next((footer for footer in self._footers if footer.lost_indexes), None):
            self._notices.append(
                f"{footer.parquet_file.file.name} does not store its pandas index "
                f"{footer.lost_indexes[0]!r}. To keep it, write the data frame with index=True."
            )

    def count_records(self) -> int | None:
        if self._filter is not None:
            return None
        return sum(group.row_count for footer in self._footers for group in footer.row_groups)

    def estimate_bytes(self) -> int:
        return sum(group.uncompressed_bytes for footer in self._footers for group in footer.row_groups)

    def set_pruning_predicate(self, expression: pc.Expression) -> None:
        self._pruning_predicate = expression

    def _choose_int96_unit(self) -> str:
        footers = [
            footer for footer in self._footers if footer.parquet_file.int96_columns and footer.row_groups
        ]
        for footer in footers:
            for column in footer.parquet_file.int96_columns:
                if column in self._required_types:
                    return "ns" if self._required_types[column] == pa.timestamp("ns") else "us"
        footer_to_probe = next((footer for footer in footers if not footer.parquet_file.is_from_spark), None)
        return int96.infer_unit(footer_to_probe.row_groups[0]) if footer_to_probe else "us"

    def _check_required_types(self) -> None:
        files = [footer.parquet_file for footer in self._footers]
        for column, data_type in self._required_types.items():
            is_int96 = data_type == pa.timestamp(self._int96_unit) and any(
                column in f.int96_columns for f in files
            )
            if files and not is_int96 and not any(column in file.partition for file in files):
                raise InputError(
                    f"types= sets the type of a partition column, or one unit ('us' or 'ns') for all INT96 "
                    f"columns; it cannot make {column!r} {data_type}."
                )

    def _bind_filter(self, expression: pc.Expression) -> None:
        """Set `_filter` to `expression`, adapted to the columns. Raise `UsageError` if that fails."""
        self._filter = row_filter.adapt_integer_literals(expression, self._column_types)
        names = row_filter.get_filter_schema(self._filter, self._column_types).names
        self._raise_column_errors(names)
        if not (problem := row_filter.find_filter_error(self._filter, self._column_types)):
            return
        # A filter that compares a partition column with strings shows that its values are not meant as dates.
        declared = {name for footer in self._footers for name in (*footer.types, *footer.partition_types)}
        inferred = set(names) - declared - self._required_types.keys()
        self._column_types |= {
            name: pa.string() for name in inferred if self._column_types[name] == pa.date32()
        }
        if row_filter.find_filter_error(self._filter, self._column_types):
            raise UsageError(
                f"filter= {self._filter} cannot be applied to the files: {problem}. "
                f"Their columns are {list(self._column_types)}."
            )

    def _create_splits(self, workers: int) -> list[Split]:
        self._apply_projection()
        types = self._column_types
        self._filter_columns = (
            [] if self._filter is None else row_filter.get_filter_schema(self._filter, types).names
        )
        read_columns = {*self.schema.names, *self._filter_columns}
        self._read_schema = pa.schema([(name, types[name]) for name in types if name in read_columns])
        predicates = [
            (predicate, row_filter.get_filter_schema(predicate, types))
            for predicate in (self._filter, self._pruning_predicate)
            if predicate is not None
        ]
        column_fraction = len(read_columns) / max(1, len(types))
        row_groups = self._map_files(partial(self._prune_row_groups, predicates), self._footers)
        sized_row_groups = [
            (group, max(group.row_count, int(group.uncompressed_bytes * column_fraction)), False)
            for groups in row_groups
            for group in groups
        ]
        return self._pack_splits(sized_row_groups, workers)

    def _prune_row_groups(
        self, predicates: list[tuple[pc.Expression, pa.Schema]], footer: Footer
    ) -> list[RowGroup]:
        row_groups, partition = footer.row_groups, footer.parquet_file.partition
        for predicate, schema in predicates:
            if row_groups and self._column_errors.keys().isdisjoint(schema.names):
                constants = {
                    field.name: discovery.convert_partition_value(partition.get(field.name), field.type)
                    for field in schema
                    if field.name not in footer.types
                }
                indices = row_filter.prune_row_groups(predicate, schema, footer.parquet_file.file, constants)
                row_groups = [group for group in row_groups if indices is None or group.index in indices]
        return row_groups

    def _read_rows(self, split: Split) -> Iterator[Batch]:
        names = self._read_schema.names
        row_bytes = _get_fixed_row_bytes(self._read_schema)
        min_bytes = _MIN_BATCH_BYTES if row_bytes is None else _MIN_FIXED_WIDTH_BATCH_BYTES
        batch_bytes = min(max(min_bytes, len(names) * _BATCH_BYTES_PER_COLUMN), _MAX_BATCH_BYTES)
        batch_rows = _PROBE_BATCH_ROWS if row_bytes is None else _count_batch_rows(batch_bytes, row_bytes)
        for parquet_file, file_ranges in groupby(
            split.value, lambda file_range: file_range.file.parquet_file
        ):
            with parquet_file.file.open() as stream:
                open_file = partial(open_reader, parquet_file.file, stream, self._int96_unit)
                reader = open_file()
                if dictionary_columns := self._choose_dictionary_columns(reader.metadata):
                    reader = open_file(metadata=reader.metadata, read_dictionary=dictionary_columns)
                for file_range in file_ranges:
                    group, first_row = file_range.file, file_range.file.first_row
                    self._check_int96_columns(group, stream)
                    for stored in reader.iter_batches(batch_rows, [group.index], names, use_threads=False):
                        encoded = [
                            name for name in dictionary_columns if dictionary.has_short_values(stored[name])
                        ]
                        columns = self._convert_columns(stored, parquet_file, first_row, encoded)
                        decoded_bytes = sum(  # a dictionary does not grow with the batch
                            (column.indices if name in encoded else column).get_total_buffer_size()
                            for name, column in columns.items()
                        )
                        batch_rows = _count_batch_rows(batch_bytes, decoded_bytes / max(1, len(stored)))
                        reader.reader.set_batch_size(batch_rows)
                        size = file_range.size * len(stored) / group.row_count
                        origin = Origin(parquet_file.file.name, partial(add, first_row), size)
                        first_row += len(stored)
                        if batch := self._create_batch(columns, len(stored), origin):
                            yield batch

    def _choose_dictionary_columns(self, metadata: Any) -> list[str]:
        """Return the `dictionary_columns` that a file stores with a small dictionary of strings."""
        if not self.dictionary_columns or metadata.num_rows < _MIN_DICTIONARY_ROWS:
            return []
        strings = [field.name for field in self.schema if type_promotion.is_text(field.type)]
        candidates = set(self.dictionary_columns).intersection(strings).difference(self._filter_columns)
        groups = list(map(metadata.row_group, range(metadata.num_row_groups)))
        return [
            column.name
            for index, column in enumerate(metadata.schema)
            if column.name in candidates
            and (column.path, column.max_repetition_level, column.logical_type.type)
            == (column.name, 0, "STRING")
            and sum(_get_encoded_bytes(group.column(index)) for group in groups)
            <= metadata.num_rows * _MAX_ENCODED_ROW_BYTES
        ]

    def _check_int96_columns(self, group: RowGroup, stream: pa.NativeFile) -> None:
        for column in group.parquet_file.int96_columns:
            accepts_microseconds = group.parquet_file.is_from_spark or column in self._required_types
            if column in self._read_schema.names and not (accepts_microseconds and self._int96_unit == "us"):
                int96.check_unit(group, stream, column, self._int96_unit)

    def _convert_columns(
        self, stored: pa.RecordBatch, parquet_file: ParquetFile, first_row: int, encoded: list[str]
    ) -> dict[str, pa.Array]:
        """Return the columns of `_read_schema`. Those in `encoded` stay dictionary-encoded."""
        stored_columns, columns = dict(zip(stored.schema.names, stored.columns)), {}
        for field in self._read_schema:
            name = field.name
            if name in encoded:
                columns[name] = stored_columns[name].cast(pa.dictionary(pa.int32(), field.type))
            elif name in parquet_file.period_frequencies:
                array = periods.encode_ordinals(stored_columns[name], parquet_file.period_frequencies[name])
                columns[name] = convert_column(array, field, parquet_file.file)
            elif name in stored_columns:
                columns[name] = convert_column(stored_columns[name], field, parquet_file.file)
            elif name in parquet_file.range_indexes:
                index = parquet_file.range_indexes[name][first_row : first_row + len(stored)]
                array = buffers.from_numpy(np.arange(len(index), dtype=np.int64) * index.step + index.start)
                columns[name] = convert_column(array, field, parquet_file.file)
            elif (value := parquet_file.partition.get(name)) is None:
                columns[name] = pa.nulls(len(stored), field.type)
            else:
                columns[name] = pa.repeat(discovery.convert_partition_value(value, field.type), len(stored))
        return columns

    def _create_batch(self, columns: dict[str, pa.Array], row_count: int, origin: Origin) -> Batch:
        """Return the projected `columns` of the rows that pass the filter."""
        rows = tables.make_rows({name: columns[name] for name in self.schema.names}, row_count)
        if self._filter is None:
            return ArrowBatch(rows, origin)
        tested = tables.make_rows({name: columns[name] for name in self._filter_columns}, row_count)
        matches = row_filter.evaluate_filter(self._filter, pa.RecordBatch.from_struct_array(tested))
        first_row = origin.get_offset(0)
        get_offset = create_lazy_lookup(
            lambda: (first_row + np.flatnonzero(buffers.to_mask(matches))).tolist()
        )
        return ArrowBatch(rows.filter(matches), Origin(origin.path, get_offset, origin.size))


def _get_fixed_row_bytes(schema: pa.Schema) -> float | None:
    """Return the decoded size of a row, or None if that of a column varies."""
    if all(pa.types.is_primitive(each) or pa.types.is_decimal(each) for each in schema.types):
        return sum(each.bit_width for each in schema.types) / 8
    return None


def _count_batch_rows(batch_bytes: int, row_bytes: float) -> int:
    return max(1, min(int(batch_bytes / max(1, row_bytes)), _MAX_BATCH_ROWS))


def _get_encoded_bytes(chunk: Any) -> float:
    """Return the uncompressed size of `chunk`, or infinity if Arrow can only read it as decoded strings."""
    is_delta = any(encoding.startswith("DELTA") for encoding in chunk.encodings)
    return math.inf if is_delta else chunk.total_uncompressed_size
