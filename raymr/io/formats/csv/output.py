"""The CSV output. Strings are always quoted, so that an empty string differs from null."""

import csv
import io
import os
import re
from collections.abc import Iterable, Iterator, Sequence
from itertools import islice, pairwise
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc
from pyarrow import fs, types

from raymr.data import codec, native_types, tables, type_promotion
from raymr.data.batch import Batch
from raymr.errors import UsageError
from raymr.io.commit.attempt_files import StagingFile
from raymr.io.formats.csv.arrow_parser import parse_text_columns
from raymr.io.formats.csv.source import CsvSource
from raymr.io.formats.hive.directories import parse_partition_columns, parse_partition_path
from raymr.io.formats.jsonl.encoding import encode_column
from raymr.io.formats.output_compression import (
    STREAM_CODECS,
    get_compression_suffix,
    infer_compression,
    open_decompressed,
    resolve_compression,
)
from raymr.io.formats.tabular_output import Segment, TableOutput, TableWriter
from raymr.io.formats.text.formatting import (
    SLICE_BYTES,
    TEXT,
    Fragments,
    fill_nulls,
    format_scalars,
    get_data_buffer,
    get_data_bytes,
    get_parseable_type,
    is_literal_type,
    is_number_type,
    is_textual_extension,
    join_fragments,
    make_scalar,
)
from raymr.io.writer import Overwrite

_UNQUOTED_NAME = re.compile(r"\w[-\w .()/%]*(?<! )")
_CHARACTER_OF_UNQUOTED_VALUES = re.compile(r"[-+.:0-9A-Za-z]")


class CsvOutput(TableOutput):
    chunk_bytes = 16 << 20
    formats_dates_as_text = True

    def __init__(
        self,
        path: str | os.PathLike[str],
        overwrite: Overwrite = False,
        filesystem: Any = None,
        *,
        append: bool = False,
        compression: str | None = None,
        partition_by: str | Sequence[str] | None = None,
        delimiter: str = ",",
        header: bool = True,
    ) -> None:
        self.partition_columns = parse_partition_columns(partition_by)
        super().__init__(path, overwrite, filesystem, append=append)
        if not (isinstance(delimiter, str) and re.fullmatch(r'(?!["\r\n])[\x01-\x7f]', delimiter)):
            raise UsageError(
                f"delimiter= must be one ASCII character except a quote or a line ending; got {delimiter!r}."
            )
        if not isinstance(header, bool):
            raise UsageError(f"header= must be True or False; got {header!r}.")
        self.delimiter = delimiter
        self.has_header = header
        self.stream_compression = resolve_compression(self.path, compression, STREAM_CODECS)
        self.extension = ".csv" + get_compression_suffix(self.stream_compression)
        self._existing_first_record: list[str] = []
        """Set only without a header, when columns can be matched only by position."""
        self._has_existing_decimal_comma = False

    def convert_to_table(self, records: pa.Array) -> pa.Table:
        columns = {
            name: (native_types.to_native if name in self.partition_columns else _flatten_column)(
                column, name
            )
            for name, column in tables.get_columns(records).items()
        }
        return tables.make_table(columns, len(records))

    def can_round_trip(self, table: pa.Table) -> bool:
        return table.num_columns > 1 or (table.num_columns == 1 and not table.column(0).null_count)

    def open_writer(self, file: StagingFile, first_table: pa.Table) -> TableWriter:
        file.write(self._format_header(first_table.schema))
        return _CsvWriter(file, self.delimiter)

    def read_segment(self, file: pa.NativeFile, segment: Segment) -> Iterator[pa.Table]:
        names, stream = segment.schema.names, open_decompressed(file, self.stream_compression)
        header_size = len(stream.read(len(self._format_header(segment.schema))))
        for start, stop in pairwise([header_size, *segment.end_offsets]):
            columns = parse_text_columns(stream.read(stop - start), names, names, delimiter=self.delimiter)
            yield pa.Table.from_arrays([column.cast(TEXT) for column in columns.values()], names)

    def get_final_schema(self, schema: pa.Schema) -> pa.Schema:
        names = [name for name in schema.names if name not in self.partition_columns]
        if self._existing_first_record == names:
            raise self.create_incompatible_error("the files have a header, but header= is False")
        if (column_count := len(self._existing_first_record)) not in (0, len(names)):
            raise self.create_incompatible_error(
                f"the files have {column_count} columns but the new rows {len(names)}"
            )
        return schema

    def inspect_existing_files(self, paths: Sequence[str], filesystem: fs.FileSystem) -> None:
        """Record the inferred columns. One that has no value in the first rows of any file has type null."""
        header = _read_first_record(paths, filesystem, self.delimiter)
        if not self.has_header:
            self._existing_first_record = header
            return
        source = _ExistingFiles(paths, delimiter=self.delimiter, filesystem=filesystem)
        source.resolve()
        self._has_existing_decimal_comma = source.has_decimal_comma
        schema = source.get_schema() or pa.schema([])
        untyped = {field.name for field in schema if type_promotion.is_text(field.type)}
        for split in source.plan_splits(len(paths))[: len(paths)]:
            if untyped and isinstance(batch := next(source.read_batches(split), None), Batch):
                table = batch.to_table()
                untyped -= {name for name in untyped if table[name].null_count < len(table)}
        for name in set(header).intersection(self.partition_columns):
            raise self.create_incompatible_error(f"the files also store the partition column {name!r}")
        directory_columns = parse_partition_path(os.path.dirname(paths[0])).keys() - set(header)
        fields = [
            field.with_type(pa.null()) if field.name in untyped else field
            for field in schema
            if field.name not in directory_columns
        ]
        self.existing_schema = pa.schema(fields) if fields else None

    def get_compatible_type(self, new: pa.Field, existing_type: pa.DataType) -> pa.DataType | None:
        """Accept a type whose text would not change the type that readers infer for the existing rows."""
        is_fractional = types.is_floating(new.type) or (types.is_decimal(new.type) and new.type.scale > 0)
        if is_fractional and self._has_existing_decimal_comma:
            raise self.create_incompatible_error(
                f"the files have decimal commas, but column {new.name!r} would have decimal points"
            )
        new_class, existing_class = _get_type_class(new.type), _get_type_class(existing_type)
        is_large_number = types.is_decimal(new.type) or types.is_uint64(new.type)  # may be inferred as text
        is_compatible = new_class == existing_class or (is_large_number and existing_class == "text")
        return new.type if is_compatible or types.is_null(existing_type) else None

    def create_source(
        self, paths: Sequence[str], filesystem: fs.FileSystem, schema: pa.Schema | None = None
    ) -> CsvSource | None:
        options: dict[str, Any] = {"delimiter": self.delimiter, "filesystem": filesystem}
        if schema is None:
            return _ExistingFiles(paths, **options, names=None if self.has_header else ["value"])
        if not self.has_header:
            options["names"] = [name for name in schema.names if name not in self.partition_columns]
        if self.delimiter != ",":  # 1.234 would be ambiguous
            options["decimal"] = "."
        column_types = {field.name: get_parseable_type(field.type) for field in schema}
        return CsvSource(paths, **options, columns=schema.names, types=column_types)

    def _format_header(self, schema: pa.Schema) -> bytes:
        """Quote only the names that need it. If all were quoted, quotes could not mark the string columns."""
        if not self.has_header:
            return b""
        names = [
            name
            if _UNQUOTED_NAME.fullmatch(name) and self.delimiter not in name
            else '"' + name.replace('"', '""') + '"'
            for name in schema.names
        ]
        return self.delimiter.join(names).encode() + b"\n"


class _ExistingFiles(CsvSource):
    """The files that an append must match. An output has no `decimal=` or `types=` to resolve ambiguity."""

    @property
    def has_decimal_comma(self) -> bool:
        return any(each.layout.decimal == "," for each in self._csv_files)

    def _raise_column_errors(self, names: Iterable[str]) -> None:
        """Accept ambiguous columns: numbers such as 1.234 are floats, and dates such as 1/2/2024 are text."""


class _CsvWriter:
    def __init__(self, file: StagingFile, delimiter: str) -> None:
        self._file = file
        self._delimiter = delimiter

    def write_table(self, table: pa.Table) -> None:
        # A null in a lone column is a blank line, which pandas skips, so write "" unless that means a string.
        lone = table.column(0) if table.num_columns == 1 else None
        null_text = '""' if lone and _is_unquoted_type(lone.type) and lone.null_count < len(lone) else ""
        for rows in table.to_batches(max(1024, len(table) * SLICE_BYTES // max(1, table.nbytes))):
            fragments = [
                fragment
                for name in rows.column_names
                for fragment in (self._delimiter, *self._format_fields(rows[name], name, null_text))
            ]
            self._file.write(get_data_buffer(join_fragments(*fragments[1:], "\n")))

    def close(self) -> None:
        """Do nothing, as CSV has no footer."""

    def _format_fields(self, column: pa.Array, name: str, null_text: str) -> Fragments:
        text = format_scalars(column, name)
        if not _is_unquoted_type(column.type):
            if (get_data_bytes(text) == ord('"')).any():
                text = pc.replace_substring(text, '"', '""')
            if not text.null_count:
                return ['"', text, '"']
            text = join_fragments('"', text, '"')
        elif _CHARACTER_OF_UNQUOTED_VALUES.match(self._delimiter):
            text = pc.if_else(pc.match_substring(text, self._delimiter), join_fragments('"', text, '"'), text)
        return [fill_nulls(text, null_text)]


def _is_unquoted_type(data_type: pa.DataType) -> bool:
    return is_literal_type(data_type) or types.is_temporal(data_type)


def _get_type_class(data_type: pa.DataType) -> str:
    if types.is_date(data_type) or types.is_timestamp(data_type):
        return "instant" if getattr(data_type, "tz", None) else "local time"
    return "number" if is_number_type(data_type) else "boolean" if types.is_boolean(data_type) else "text"


def _read_first_record(paths: Sequence[str], filesystem: fs.FileSystem, delimiter: str) -> list[str]:
    """Return the fields of the first record in the files at `paths`, or [] if there is none."""
    for path in paths:
        with filesystem.open_input_file(path) as file:
            head = open_decompressed(file, infer_compression(path)).read(csv.field_size_limit())
        text = io.StringIO(head.decode("utf-8-sig", errors="replace"), newline="")
        records = list(islice(csv.reader(text, delimiter=delimiter), 2))
        if len(records) == 2 or (records and len(head) < csv.field_size_limit()):  # else it is truncated
            return records[0]
    return []


def _flatten_column(column: pa.Array, name: str) -> pa.Array:
    """Return `column` in a type that Arrow can parse from CSV, in case the file must be rewritten."""
    if isinstance(column.type, pa.BaseExtensionType) and not is_textual_extension(column.type):
        column = column.storage
    if _is_nested(column):
        text = encode_column(column, name)
        is_null = pc.equal(text, make_scalar("null"))
        return _tag_text(pc.if_else(is_null, pa.nulls(len(text), TEXT), text), "nested")
    column = native_types.to_native(column, name)
    for tag, matches_type in (
        ("bytes", type_promotion.is_binary),
        ("time", types.is_time),
        ("duration", types.is_duration),
    ):
        if matches_type(column.type):
            return _tag_text(format_scalars(column, name), tag)
    return format_scalars(column, name) if is_textual_extension(column.type) else column


def _is_nested(column: pa.Array) -> bool:
    if not codec.is_opaque(column.type):
        return types.is_nested(codec.unwrap_numpy(column).type)
    values = [value for value in codec.decode(column) if value is not None]
    return bool(values) and all(
        type(native_types.to_builtin(value)) in native_types.CONTAINERS for value in values
    )


def _tag_text(text: pa.Array, tag: str) -> pa.Array:
    """Return `text` in an extension type named `tag`, so that it cannot share a column with real strings."""
    return pa.ExtensionArray.from_storage(pa.opaque(TEXT, tag, "raymr"), text)
