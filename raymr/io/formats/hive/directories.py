"""The directories of a Hive-partitioned output, such as `year=2024/city=São%20Paulo/`."""

import re
from collections.abc import Collection, Hashable, Iterator, Sequence, Set
from decimal import Decimal

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from pyarrow import types

from raymr.data import buffers, type_promotion
from raymr.errors import OutputError, RecordError, UsageError
from raymr.io.formats.file_source import parse_column_names
from raymr.io.formats.hive.discovery import NULL, encode_type_metadata, parse_partition_directory
from raymr.io.formats.text.formatting import format_scalars, make_scalar

_MAX_NAME_BYTES = 255
# Only ASCII is escaped, because Spark decodes each %XX as one character. DuckDB takes a bare NULL for null,
# and readers skip a name that ends in ._COPYING_ as an unfinished upload.
_ESCAPED_IN_VALUES = re.compile(r"[^-\w.~\x80-\U0010ffff]|\A[nN](?=(?i:ull)\Z)|\.(?=_COPYING_\Z)")
# DuckDB and Polars do not decode column names, so these escape only what Hive does. PyArrow would skip a
# directory that starts with an underscore or a dot.
_ESCAPED_IN_NAMES = re.compile(r"""[\0-\x1f\x7f"#%'*/:=?\\{\[\]^]|\A[_.]""")


def parse_partition_columns(partition_by: str | Sequence[str] | None) -> tuple[str, ...]:
    """Return the names in the `partition_by=` argument of an output."""
    names = parse_column_names(partition_by, "partition_by")
    if "" in names or isinstance(partition_by, Set):  # the order of a set varies between runs
        raise UsageError(f"partition_by= must be a list of non-empty column names; got {partition_by!r}.")
    return names


def split_by_directory(table: pa.Table, partition_columns: Sequence[str]) -> Iterator[tuple[str, pa.Table]]:
    """Yield each directory, with a trailing slash, and its rows in order, without the partition columns."""
    if not len(table):
        return
    if not partition_columns:
        yield "", table
        return
    keys = [_encode_partition_column(table, name) for name in partition_columns]
    codes = [buffers.to_numpy(key.indices).astype(np.intp) for key in keys]
    order = np.lexsort([code.astype(np.min_scalar_type(code.max())) for code in codes])  # narrow sorts faster
    is_boundary = np.any([np.diff(code[order]) != 0 for code in codes], axis=0)
    starts = [0, *(np.flatnonzero(is_boundary) + 1).tolist()]
    values_by_column = [
        buffers.take_rows(key.dictionary, code[order[starts]]).to_pylist() for key, code in zip(keys, codes)
    ]
    rows = table.select([name for name in table.column_names if name not in partition_columns])
    if rows.num_columns:
        metadata = _build_metadata(table.schema, partition_columns)
        rows = rows.take(buffers.from_numpy(order)).replace_schema_metadata(metadata)
    for start, stop, values in zip(starts, [*starts[1:], len(table)], zip(*values_by_column)):
        yield "".join(map(_format_directory, partition_columns, values)), rows.slice(start, stop - start)


def get_file_schema(schema: pa.Schema, partition_columns: Sequence[str]) -> pa.Schema:
    """Return the columns of `schema` that are stored in the files."""
    for name in partition_columns:
        if name not in schema.names:
            columns = f"the columns are {schema.names}" if all(schema.names) else "no record has that key"
            raise RecordError(f"partition_by names {name!r}, but {columns}.")
    if len(schema) == len(partition_columns):
        raise RecordError("partition_by names every column, which leaves none for the files. Remove one.")
    fields = [field for field in schema if field.name not in partition_columns]
    return pa.schema(fields, _build_metadata(schema, partition_columns))


def parse_partition_path(directory: str) -> dict[str, str | None]:
    """Return the partition values in the relative path `directory`, by column."""
    return dict(filter(None, map(parse_partition_directory, directory.split("/"))))


def find_equal_partitions(existing: Collection[str], new: Collection[str], schema: pa.Schema) -> set[str]:
    """Return the `existing` directories that have the same partition values as one of the `new` ones.

    The values are compared in the types of `schema`, because tools differ in how they escape and format them.
    """

    def parse_key(directory: str) -> tuple[Hashable, ...]:
        values = parse_partition_path(directory)
        return tuple(_parse_value(text, schema.field(name)) for name, text in values.items())

    new_keys = set(map(parse_key, new))
    equal = {directory for directory in existing if parse_key(directory) in new_keys}
    first_by_key: dict[tuple[Hashable, ...], str] = {}
    for directory in sorted(equal):
        first = first_by_key.setdefault(parse_key(directory), directory)
        for name, _ in parse_partition_path(first).items() - parse_partition_path(directory).items():
            if types.is_integer(schema.field(name).type):
                raise OutputError(
                    f"The existing partitions {first} and {directory} are equal as integers but differ as "
                    f"strings. Convert {name!r} to a string, or merge the two directories first."
                )
    for directory in existing:
        if "=NULL/" in directory + "/":
            text_columns = [field.name for field in schema if type_promotion.is_text(field.type)]
            as_text = "/".join(
                name.replace("=NULL", "=%4EULL") if parse_partition_path(name).keys() & text_columns else name
                for name in directory.split("/")
            )
            if (parse_key(as_text) in new_keys) != (directory in equal):
                raise OutputError(
                    f"The existing partition {directory} is ambiguous: NULL is a null for DuckDB and a "
                    f"string for Spark. Rename it to {NULL} or to %4EULL first."
                )
    return equal


def _parse_value(text: str | None, field: pa.Field) -> Hashable:
    data_type = field.type
    try:
        if text is None:
            return None
        if types.is_decimal(data_type):
            return Decimal(text)
        if types.is_timestamp(data_type) or types.is_date(data_type):
            return make_scalar(text).cast(data_type).value
        if types.is_integer(data_type):
            return int(text)
        return make_scalar(text).cast(data_type).as_py() if types.is_boolean(data_type) else text
    except ValueError, ArithmeticError:
        raise OutputError(
            f"The existing partition {field.name}={text} does not hold a {data_type} value, which is the "
            f"type of {field.name!r} in the new rows. Convert that column first."
        ) from None


def _build_metadata(schema: pa.Schema, partition_columns: Sequence[str]) -> dict[bytes, bytes]:
    partition_schema = pa.schema([field for field in schema if field.name in partition_columns])
    return (schema.metadata or {}) | encode_type_metadata(partition_schema)


def _encode_partition_column(table: pa.Table, name: str) -> pa.DictionaryArray:
    """Return the dictionary-encoded text of column `name`, which is null if `table` lacks it."""
    column = table[name] if name in table.column_names else pa.chunked_array([pa.nulls(len(table))])
    data_type = column.type
    if types.is_nested(data_type) or types.is_floating(data_type) or type_promotion.is_binary(data_type):
        raise RecordError(
            f"partition_by cannot name a directory after the {data_type} values of {name!r}. "
            "Use a column of strings, integers, booleans or dates."
        )
    return pc.dictionary_encode(format_scalars(column.combine_chunks(), name), null_encoding="encode")


def _format_directory(name: str, value: str | None) -> str:
    if value == NULL:
        raise RecordError(
            f"Column {name!r} holds {NULL!r}, which means null in a directory name. Replace it."
        )
    if value == "":
        raise RecordError(
            f"Partition column {name!r} holds an empty string, and Spark refuses a data set that has the "
            f"directory '{name}='. Replace it with None or another value."
        )
    escaped_value = NULL if value is None else _ESCAPED_IN_VALUES.sub(_percent_encode, value)
    directory = f"{_ESCAPED_IN_NAMES.sub(_percent_encode, name)}={escaped_value}"
    if len(directory.encode()) > _MAX_NAME_BYTES:
        raise RecordError(
            f"The value {str(value)[:60]!r}... of {name!r} gives a directory name of over {_MAX_NAME_BYTES} "
            "bytes. Shorten it, or partition by another column."
        )
    return directory + "/"


def _percent_encode(character: re.Match[str]) -> str:
    return f"%{ord(character[0]):02X}"
