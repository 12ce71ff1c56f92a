"""The Parquet output, which chooses each column's encoding from a sample of its values."""

import os
import posixpath
from collections.abc import Iterator, Sequence
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc
from pyarrow import fs, types

from raymr.data import codec, tables, type_promotion
from raymr.data.dictionary import is_dictionary_encoded
from raymr.errors import RecordError, UsageError
from raymr.io.commit.attempt_files import StagingFile
from raymr.io.formats.hive import directories, discovery
from raymr.io.formats.output_compression import resolve_compression
from raymr.io.formats.parquet.source import ParquetSource
from raymr.io.formats.tabular_output import Segment, TableOutput, TableWriter
from raymr.io.formats.text.formatting import get_data_buffer, get_parseable_type
from raymr.io.writer import Overwrite

_CODECS = ("snappy", "gzip", "zstd", "brotli", "lz4")
_SAMPLE_ROWS = 4096
_SAMPLE_BYTES = 1 << 16
_MIN_BYTES_TO_SAMPLE = 512 << 10  # sampling a smaller table takes longer than writing it
_MAX_DICTIONARY_DISTINCT_RATIO = 0.98  # a sample above this implies over about 100,000 distinct values
_MAX_COMPRESSED_RATIO = 0.9
_MAX_STATISTICS_VALUE_BYTES = 80
_MAX_NESTING_LEVELS = 98  # Arrow reads 100, counting the root and the leaf
_EMPTY_STRUCT = pa.struct([])


class ParquetOutput(TableOutput):
    extension = ".parquet"
    chunk_bytes = 32 << 20  # one row group

    def __init__(
        self,
        path: str | os.PathLike[str],
        overwrite: Overwrite = False,
        filesystem: Any = None,
        *,
        append: bool = False,
        compression: str | None = None,
        partition_by: str | Sequence[str] | None = None,
        schema: pa.Schema | None = None,
    ) -> None:
        self.partition_columns = directories.parse_partition_columns(partition_by)
        super().__init__(path, overwrite, filesystem, append=append)
        if schema is not None:
            if not isinstance(schema, pa.Schema) or not 0 < len(schema) == len(set(schema.names)):
                raise UsageError(
                    f"schema= must be a pyarrow.Schema with distinct column names; got {schema!r}."
                )
            directories.get_file_schema(schema, self.partition_columns)
        self.schema = schema
        self.compression = resolve_compression(self.path, compression, _CODECS)
        self._categorical_fields: dict[str, pa.Field] = {}
        """The columns that the existing files declare as dictionaries of strings."""

    def convert_to_table(self, records: pa.Array) -> pa.Table:
        table = tables.to_table(records)
        return type_promotion.conform_table(table, self.schema) if self.schema else table

    def can_round_trip(self, table: pa.Table) -> bool:
        return not codec.contains_type(pa.struct(table.schema), _EMPTY_STRUCT.equals)

    def get_final_schema(self, schema: pa.Schema) -> pa.Schema:
        if self.schema and self.existing_schema is None:
            schema = self.schema
        fields = [field.with_type(_replace_empty_structs(field.type)) for field in schema]
        return pa.schema(fields, schema.metadata)

    def open_writer(self, file: StagingFile, first_table: pa.Table) -> TableWriter:
        for field in first_table.schema:
            if _count_nesting_levels(field.type) > _MAX_NESTING_LEVELS:
                raise RecordError(
                    f"Column {field.name!r} is nested too deeply for Parquet's readers: the limit is "
                    f"{_MAX_NESTING_LEVELS} levels, and a list counts as two. Flatten it, or use to_jsonl."
                )
        options = _choose_writer_options(first_table)
        if self.compression:
            options["compression"] = self.compression
        try:
            return _ParquetWriter(file, self._declare_categorical_fields(first_table.schema), options)
        except pa.ArrowException as error:
            raise RecordError(
                f"Parquet cannot store these records ({error}). Convert that column first, or use to_jsonl."
            ) from None

    def _declare_categorical_fields(self, schema: pa.Schema) -> pa.Schema:
        """Return `schema` with the existing categorical types, as Polars refuses files that differ."""
        fields = [
            self._categorical_fields.get(field.name, field) if type_promotion.is_text(field.type) else field
            for field in schema
        ]
        return pa.schema(fields, schema.metadata)

    def read_segment(self, file: pa.NativeFile, segment: Segment) -> Iterator[pa.Table]:
        from pyarrow import parquet

        reader = parquet.ParquetFile(file)
        return (reader.read_row_group(index, use_threads=False) for index in range(reader.num_row_groups))

    def inspect_existing_files(self, paths: Sequence[str], filesystem: fs.FileSystem) -> None:
        """Record the stored columns, and the partition columns whose types the newest footer records."""
        from pyarrow import parquet

        source = self.create_source(paths, filesystem)
        source.resolve()
        schema = source.get_schema()
        if not schema:
            return
        with filesystem.open_input_file(paths[0]) as file:
            footer_schema = parquet.read_schema(file)
        self._categorical_fields = {
            field.name: pa.field(
                field.name,
                pa.dictionary(pa.int32(), field.type.value_type, field.type.ordered),
                metadata=field.metadata,
            )
            for field in footer_schema
            if is_dictionary_encoded(field.type)
        }
        directory_columns = directories.parse_partition_path(posixpath.dirname(paths[0])).keys()
        omitted = {*self.partition_columns, *(directory_columns - set(footer_schema.names))}
        fields = [field for field in schema if field.name not in omitted]
        partition_types = discovery.decode_type_metadata(footer_schema.metadata)
        self.existing_schema = pa.schema([*fields, *partition_types.items()])

    def get_compatible_type(self, new: pa.Field, existing_type: pa.DataType) -> pa.DataType | None:
        """Return the existing type if possible, as other tools read all files with the first one's schema.

        The cast to it checks each value.
        """
        if new.type == existing_type:
            return new.type
        is_partition = new.name in self.partition_columns  # a footer records times and UUIDs as strings
        new_schema = pa.schema({new.name: get_parseable_type(new.type) if is_partition else new.type})
        try:
            (promoted,) = type_promotion.unify_schemas(
                [pa.schema({new.name: existing_type}), new_schema]
            ).types
        except RecordError:
            return None
        if codec.contains_type(existing_type, types.is_null):  # it has had no values so far
            return promoted
        loses_precision = codec.contains_type(new.type, types.is_float64) and codec.contains_type(
            existing_type, lambda each: types.is_floating(each) and not types.is_float64(each)
        )
        return None if loses_precision else existing_type  # Arrow does not check a cast between floats

    def create_source(
        self, paths: Sequence[str], filesystem: fs.FileSystem, schema: pa.Schema | None = None
    ) -> ParquetSource:
        return ParquetSource(paths, columns=schema.names if schema else None, filesystem=filesystem)


class _ParquetWriter:
    def __init__(self, file: StagingFile, schema: pa.Schema, options: dict[str, Any]) -> None:
        from pyarrow import parquet

        self._writer = parquet.ParquetWriter(file.stream, schema, **options)

    def write_table(self, table: pa.Table) -> None:
        schema = self._writer.schema
        self._writer.write_table(table if table.schema == schema else table.cast(schema))

    def close(self) -> None:
        self._writer.close()


def _replace_empty_structs(data_type: pa.DataType) -> pa.DataType:
    """Return `data_type` with a map for each struct that has no fields, which Parquet cannot store."""
    if data_type == _EMPTY_STRUCT:
        return pa.map_(pa.string(), pa.string())
    if not codec.contains_type(data_type, _EMPTY_STRUCT.equals):
        return data_type
    if types.is_struct(data_type):
        return pa.struct([field.with_type(_replace_empty_structs(field.type)) for field in data_type])
    if types.is_map(data_type):
        return pa.map_(data_type.key_type, _replace_empty_structs(data_type.item_type))
    return pa.large_list(_replace_empty_structs(data_type.value_type))


def _count_nesting_levels(data_type: pa.DataType) -> int:
    level_count = 2 if type_promotion.is_list(data_type) else int(types.is_nested(data_type))
    children = (data_type.field(index).type for index in range(data_type.num_fields))
    return level_count + max(map(_count_nesting_levels, children), default=0)


def _choose_writer_options(table: pa.Table) -> dict[str, Any]:
    """Enable compression, dictionaries and statistics only where they help: they take half the write time."""
    if table.nbytes < _MIN_BYTES_TO_SAMPLE:
        return {}
    leaves = dict(_iter_leaf_columns(tables.from_table(table.slice(0, _SAMPLE_ROWS)), ""))
    return {
        "compression": {
            path: "snappy" if _is_compressible(leaf) else "none" for path, leaf in leaves.items()
        },
        "use_dictionary": [path for path, leaf in leaves.items() if _has_repeated_values(leaf)],
        "write_statistics": [path for path, leaf in leaves.items() if not _has_long_values(leaf)],
    }


def _iter_leaf_columns(column: pa.Array, path: str) -> Iterator[tuple[str, pa.Array]]:
    """Yield the Parquet path and the values of each leaf of `column`."""
    data_type = column.type
    if isinstance(data_type, pa.BaseExtensionType):
        yield from _iter_leaf_columns(column.storage, path)
    elif types.is_struct(data_type):
        for name, child in zip(data_type.names, column.flatten()):
            yield from _iter_leaf_columns(child, type_promotion.get_child_name(path, name))
    elif types.is_map(data_type):
        yield from _iter_leaf_columns(column.keys, f"{path}.key_value.key")
        yield from _iter_leaf_columns(column.items, f"{path}.key_value.value")
    elif type_promotion.is_list(data_type):
        yield from _iter_leaf_columns(column.flatten(), f"{path}.list.element")
    else:
        yield path, column


def _is_byte_array(leaf: pa.Array) -> bool:
    return type_promotion.is_text(leaf.type) or type_promotion.is_binary(leaf.type)


def _is_compressible(leaf: pa.Array) -> bool:
    """Return false for random strings, such as hashes, and for data that is already compressed."""
    if not _is_byte_array(leaf):
        return True
    data = get_data_buffer(leaf.cast(pa.large_binary()))[:_SAMPLE_BYTES]
    return len(data) < _SAMPLE_ROWS or len(pa.compress(data, "snappy")) < _MAX_COMPRESSED_RATIO * len(data)


def _has_repeated_values(leaf: pa.Array) -> bool:
    if len(leaf) < _SAMPLE_ROWS or not (_is_byte_array(leaf) or types.is_primitive(leaf.type)):
        return True
    return len(pc.unique(leaf[:_SAMPLE_ROWS])) < _MAX_DICTIONARY_DISTINCT_RATIO * _SAMPLE_ROWS


def _has_long_values(leaf: pa.Array) -> bool:
    """Return whether the values are payloads, which are not filtered by range."""
    return _is_byte_array(leaf) and leaf.nbytes > _MAX_STATISTICS_VALUE_BYTES * max(1, len(leaf))
