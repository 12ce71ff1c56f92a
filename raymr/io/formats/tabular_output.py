"""Outputs whose files share one schema, which is not known until the last record has been seen.

A worker writes with the widest schema that it has seen so far, and starts a new *segment* file when a record
needs a wider one. Usually each part is one segment and all agree, so the commit only renames them. Otherwise
the driver rewrites the parts that differ.
"""

import copy
import operator
from abc import abstractmethod
from collections import Counter
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, suppress
from dataclasses import dataclass, field
from functools import reduce
from typing import Protocol, Self

import pyarrow as pa
from pyarrow import fs

from raymr.data import columns, tables, type_promotion
from raymr.data.batch import Batch, PythonBatch
from raymr.data.schema_union import SchemaUnion
from raymr.errors import Error, OutputError, RecordError
from raymr.io.commit.attempt_files import AttemptFiles, StagingFile
from raymr.io.formats.hive import directories
from raymr.io.formats.output_compression import create_compressor
from raymr.io.writer import FinishedFiles, Output

MAX_OPEN_FILES = 32
_MAX_CONCURRENT_REWRITES = 4
_PLACEHOLDER_SCHEMA = pa.schema([("value", pa.null())])  # other tools refuse a file without a column


class TableWriter(Protocol):
    """The writer of one file."""

    def write_table(self, table: pa.Table, /) -> None: ...

    def close(self) -> None:
        """Write the footer, if the format has one, and leave the stream open."""


@dataclass
class Segment:
    """A staging file of consecutive rows with one schema."""

    path: str
    directory: str
    """The partition of the rows, such as "year=2024/", or ""."""
    schema: pa.Schema
    is_output_format: bool
    """False for Arrow IPC, which is used if the output's format could not be read back exactly."""
    end_offsets: list[int] = field(default_factory=list)
    """`StagingFile.uncompressed_size` after each table."""


@dataclass(frozen=True)
class TablePart:
    schema_union: SchemaUnion
    segments: list[Segment]


class TableOutput(Output):
    """The base class of the formats that write tables, optionally in Hive partitions."""

    chunk_bytes: int
    """Rows are buffered up to this size before they are written."""
    stream_compression: str | None = None
    """The codec that compresses whole files."""
    existing_schema: pa.Schema | None = None
    """The columns of the files that an append or a partition overwrite keeps."""

    @abstractmethod
    def convert_to_table(self, records: pa.Array) -> pa.Table:
        """Return the rows to write for an encoded column of `records`."""

    @abstractmethod
    def open_writer(self, file: StagingFile, first_table: pa.Table) -> TableWriter:
        """Start `file` for tables with the schema of `first_table`, which is not written yet."""

    @abstractmethod
    def read_segment(self, file: pa.NativeFile, segment: Segment) -> Iterator[pa.Table]:
        """Yield the rows of `segment`, in types that can be cast to its schema."""

    def can_round_trip(self, table: pa.Table) -> bool:
        """Return whether `read_segment` would return the rows of `table` exactly."""
        return True

    def encode_batch(self, batch: Batch) -> pa.Array:
        """Return the records of `batch` as an encoded column."""
        return tables.encode_rows(batch.to_records()) if isinstance(batch, PythonBatch) else batch.to_array()

    def get_final_schema(self, schema: pa.Schema) -> pa.Schema:
        """Return the schema of the finished files, given that of all the rows."""
        return schema

    def inspect_existing_files(self, paths: Sequence[str], filesystem: fs.FileSystem) -> None:
        """Record what new files must match, such as `existing_schema`, from the files at `paths`."""

    def get_compatible_type(self, new: pa.Field, existing_type: pa.DataType) -> pa.DataType | None:
        """Return the type in which to write column `new` beside `existing_type`, or None if there is none."""
        return new.type

    def adapt_to_existing_files(self, paths: Sequence[str], filesystem: fs.FileSystem) -> Self:
        adapted = copy.copy(self)
        if paths:
            adapted.inspect_existing_files(paths, filesystem)
        return adapted

    def stage_part(self, batches: Iterator[Batch], files: AttemptFiles, /) -> TablePart:
        schema_union = SchemaUnion.from_table(pa.Table.from_batches([], pa.schema([])))
        segments: list[Segment] = []
        writers: dict[str, _SegmentWriter] = {}
        try:
            for chunk in self._iter_chunks(batches):
                if segments and not len(chunk):
                    continue
                chunk_union = SchemaUnion.from_table(chunk)
                schema_union = schema_union | chunk_union if segments else chunk_union
                if not len(chunk):
                    continue
                chunk = self._conform_table(chunk, self._match_existing_schema(schema_union))
                for directory, rows in directories.split_by_directory(chunk, self.partition_columns):
                    can_round_trip = self.can_round_trip(rows)
                    if directory in writers and not writers[directory].accepts(rows, can_round_trip):
                        writers.pop(directory).close()
                    if directory not in writers:
                        if len(writers) == MAX_OPEN_FILES:
                            writers.popitem()[1].close()  # the newest, as directories recur in one order
                        writers[directory] = _SegmentWriter(self, files, directory, rows, can_round_trip)
                        segments.append(writers[directory].segment)
                    writers[directory].write(rows)
            while writers:
                writers.popitem()[1].close()
        finally:
            for writer in writers.values():
                writer.abort()
        return TablePart(schema_union, segments)

    def finish_parts(
        self, parts: Sequence[TablePart], files: AttemptFiles, first_index: int
    ) -> FinishedFiles:
        unions = [part.schema_union for part in parts if part.segments]
        if unions:
            schema = self._match_existing_schema(reduce(operator.or_, unions))
        else:
            schema = max((part.schema_union.schema for part in parts), key=tables.get_schema_specificity)
        file_schema = schema = self.get_final_schema(schema or _PLACEHOLDER_SCHEMA)
        if self.partition_columns and unions:
            file_schema = directories.get_file_schema(schema, self.partition_columns)
            segments_by_name = self._name_partitioned_segments(parts, first_index)
        else:  # without rows there are no partitions, and one file keeps the columns
            parts = parts[:1] if self.partition_columns else parts
            segments_by_name = {
                self.get_part_name(index, first_index + len(parts) - 1): part.segments
                for index, part in enumerate(parts, first_index)
            }
        pool = ThreadPoolExecutor(_MAX_CONCURRENT_REWRITES)
        try:
            paths = pool.map(lambda each: self._merge(each, file_schema, files), segments_by_name.values())
            return FinishedFiles(dict(zip(segments_by_name, paths)), schema)
        finally:
            pool.shutdown(cancel_futures=True)

    def _iter_chunks(self, batches: Iterator[Batch]) -> Iterator[pa.Table]:
        """Yield the records of `batches` as tables of about `chunk_bytes`."""
        slices = (
            self.convert_to_table(records)
            for batch in batches
            for records in columns.split_array(self.encode_batch(batch), self.chunk_bytes)
        )
        return map(tables.concat_tables, columns.coalesce(slices, self.chunk_bytes, _estimate_table_bytes))

    def _match_existing_schema(self, schema_union: SchemaUnion) -> pa.Schema:
        """Return the schema in which to write these rows: the existing files' columns, if there are any."""
        schema, existing_schema = schema_union.schema, self.existing_schema
        if existing_schema is None:
            return schema
        new_fields = dict(zip(schema.names, schema))
        fields = []
        for existing in existing_schema:
            new = new_fields.pop(existing.name, None)
            if new is None or existing.name in schema_union.null_columns:
                if new is not None or existing.name not in self.partition_columns:
                    fields.append(existing)
            elif data_type := self.get_compatible_type(new, existing.type):
                fields.append(new if new.name in self.partition_columns else new.with_type(data_type))
            else:
                raise self.create_incompatible_error(
                    f"column {new.name!r} is {type_promotion.describe_type(new.type)} in the new rows but "
                    f"{type_promotion.describe_type(existing.type)} in the existing files"
                )
        for name in new_fields:
            if name not in self.partition_columns:
                raise self.create_incompatible_error(f"column {name!r} is not in {existing_schema.names}")
        fields += new_fields.values()
        return pa.schema(
            sorted(fields, key=lambda each: each.name in self.partition_columns), schema.metadata
        )

    def create_incompatible_error(self, reason: str) -> OutputError:
        return OutputError(
            f"The schema of the new rows is incompatible with the existing files in {self.display_path}: "
            f"{reason}. Convert the rows, or rewrite the whole directory with overwrite=True."
        )

    def _conform_table(self, table: pa.Table, schema: pa.Schema) -> pa.Table:
        try:
            return type_promotion.conform_table(table, schema)
        except RecordError as error:
            if self.existing_schema is None:
                raise
            raise self.create_incompatible_error(str(error).rpartition(". ")[0]) from None

    def _name_partitioned_segments(
        self, parts: Sequence[TablePart], first_index: int
    ) -> dict[str, list[Segment]]:
        segments_by_name = {}
        for index, part in enumerate(parts, first_index):
            file_counts: Counter[str] = Counter()
            for segment in part.segments:
                file_count = file_counts[segment.directory]
                file_counts[segment.directory] += 1
                suffix = f"_{file_count:05}" if file_count else ""
                name = self.get_part_name(index, first_index + len(parts) - 1, suffix)
                segments_by_name[segment.directory + name] = [segment]
        return dict(sorted(segments_by_name.items()))

    def _merge(self, segments: list[Segment], schema: pa.Schema, files: AttemptFiles) -> str:
        """Return the path of one file with the rows of `segments` in `schema`, rewriting them if needed."""
        if len(segments) == 1 and segments[0].is_output_format and segments[0].schema == schema:
            return segments[0].path
        with ExitStack() as stack, files.translate_os_errors():
            chunks = (
                self._conform_table(table, schema)
                for segment in segments
                for table in self._consume_segment(segment, files)
            )
            empty_table = pa.Table.from_arrays([pa.nulls(0, each.type) for each in schema], schema=schema)
            first_table = next(chunks, empty_table)
            writer = _SegmentWriter(self, files, "", first_table, is_output_format=True)
            stack.callback(writer.abort)
            writer.write(first_table)
            for table in chunks:
                writer.write(table)
            writer.close()
        return writer.segment.path

    def _consume_segment(self, segment: Segment, files: AttemptFiles) -> Iterator[pa.Table]:
        """Yield the rows of `segment`, and then delete its file."""
        with files.open(segment.path) as file:
            if segment.is_output_format:
                for table in self.read_segment(file, segment):
                    yield type_promotion.conform_table(table, segment.schema)
            else:
                yield from (pa.Table.from_batches([batch]) for batch in pa.ipc.open_stream(file))
        files.delete(segment.path)


class _SegmentWriter:
    def __init__(
        self,
        output: TableOutput,
        files: AttemptFiles,
        directory: str,
        first_table: pa.Table,
        is_output_format: bool,
    ) -> None:
        self._files = files
        self._file = files.create(create_compressor(output.stream_compression) if is_output_format else None)
        self.segment = Segment(self._file.path, directory, first_table.schema, is_output_format)
        with files.translate_os_errors():
            self._writer: TableWriter = (
                output.open_writer(self._file, first_table)
                if is_output_format
                else pa.ipc.new_stream(self._file.stream, first_table.schema)
            )

    def accepts(self, rows: pa.Table, can_round_trip: bool) -> bool:
        """Return whether `rows` may be added to this segment."""
        return rows.schema == self.segment.schema and (can_round_trip or not self.segment.is_output_format)

    def write(self, rows: pa.Table) -> None:
        if not len(rows):
            return
        with self._files.translate_os_errors():
            try:
                self._writer.write_table(rows)
            except (pa.ArrowInvalid, pa.ArrowNotImplementedError) as error:
                raise RecordError(
                    f"These records cannot be stored ({error}). Convert that column first, or use to_jsonl."
                ) from None
        self.segment.end_offsets.append(self._file.uncompressed_size)

    def close(self) -> None:
        with self._files.translate_os_errors():
            self._writer.close()
        self._file.close()

    def abort(self) -> None:
        """Close the writer and ignore errors. Its finalizer would otherwise try to, and print a warning."""
        if not self._file.stream.closed:
            with suppress(Error, pa.ArrowException):
                self.close()


def _estimate_table_bytes(table: pa.Table) -> int:
    return table.nbytes + 8 * len(table) + 1024 * table.num_columns  # each array has some overhead
