"""Normalized sort keys: unsigned 64-bit words whose order is that of the values.

Numbers < NaN < strings < bytes < dates < datetimes < sequences < anything else. None comes last in
either direction, also inside a tuple.
"""

from collections.abc import Iterator
from contextlib import suppress
from datetime import date, datetime
from decimal import Decimal
from fractions import Fraction
from itertools import pairwise
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from raymr.data import buffers, codec, decimals
from raymr.data.buffers import Words
from raymr.data.keys import (
    canonicalize_key,
    check_key_depth,
    decompose_key,
    get_key_type_class,
    has_custom_order,
)
from raymr.errors import RecordError
from raymr.kernels.intrinsics import Int64Array
from raymr.kernels.jit import kernel
from raymr.kernels.strings import get_common_prefix_length, get_string_buffers, load_sort_words
from raymr.kernels.take import take_rows

_SIGN_BIT = np.uint64(1 << 63)
_MAGNITUDE_MASK = (1 << 63) - 1
_INFINITY_BITS = 0x7FF << 52
_MAX_STRING_WORDS = 8


class StringKey(NamedTuple):
    """A sort key of strings, of which one word holds only a prefix."""

    strings: pa.Array
    descending: bool

    def get_prefix_words(self) -> Words:
        """Return the first 8 bytes after the common prefix. Strings whose words are equal may differ."""
        strings = get_string_buffers(self.strings)
        return _orient(load_sort_words(strings, get_common_prefix_length(strings)), self.descending)

    def get_exact_words(self) -> list[Words]:
        """Return sort keys, most significant first, that are all equal only for equal strings."""
        strings = get_string_buffers(self.strings)
        lengths = np.diff(strings.offsets)
        offsets = range(get_common_prefix_length(strings), int(lengths.max()), 8)
        if len(offsets) > _MAX_STRING_WORDS:
            keys = [_rank_with_arrow(self.strings)]
        else:  # the length distinguishes trailing NUL bytes from padding
            keys = [*(load_sort_words(strings, offset) for offset in offsets), lengths.view(np.uint64)]
        return [_orient(words, self.descending) for words in keys]


type SortKey = Words | StringKey


def iter_sort_keys(column: pa.Array, descending: bool) -> Iterator[SortKey]:
    """Yield keys that together sort like the non-empty `column`, most significant first."""
    column = codec.to_comparable(codec.unwrap_numpy(column))
    if pa.types.is_null(column.type):
        return
    if column.null_count:
        is_null = buffers.to_mask(column.is_null())
        yield is_null.astype(np.uint64)
        if is_null.all():
            return
        # Nulls tie with each other, so all are replaced by the same valid value.
        column = take_rows(column, np.where(is_null, is_null.argmin(), np.arange(len(column))))
    if codec.is_tuple(column.type) or codec.is_row(column.type):
        with suppress(RecordError):  # an unorderable field matters only where the earlier fields tie
            for field in column.flatten():
                yield from iter_sort_keys(field, descending)
            return
    if column.type == pa.uuid() or pa.types.is_fixed_size_binary(column.type):
        column = getattr(column, "storage", column).cast(pa.large_binary())
    if buffers.is_variable_binary(column.type):
        yield StringKey(column, descending)
    else:
        yield _orient(_normalize_column(column, descending), descending)


def compute_approximate_ranks(column: pa.Array, descending: bool) -> Words:
    """Return a word for each value of `column`, which has no nulls. A lower word implies an earlier value.

    For numbers and temporal values, equal words also imply equal values.
    """
    key = next(iter_sort_keys(column, descending), None)
    if key is None:
        return np.zeros(len(column), np.uint64)
    return key.get_prefix_words() if isinstance(key, StringKey) else key


def normalize_floats(values: NDArray[Any]) -> Words:
    """Return words that sort like `values`. Both zeros have one word, and all NaNs the largest."""
    words = np.empty(len(values), np.int64)
    _normalize_floats(values.astype(np.float64, copy=False).view(np.int64), words)
    return words.view(np.uint64)


def _orient(words: Words, descending: bool) -> Words:
    return np.invert(words, out=words) if descending else words


def _normalize_column(column: pa.Array, descending: bool) -> Words:
    """Return a new array of ascending sort keys. `descending` only positions a None inside a value."""
    data_type = column.type
    if pa.types.is_floating(data_type):
        return normalize_floats(buffers.to_numpy(column))
    if pa.types.is_unsigned_integer(data_type) or pa.types.is_boolean(data_type):
        return buffers.to_numpy(column).astype(np.uint64)
    if buffers.is_integer_backed(data_type):
        return buffers.to_numpy(column).astype(np.int64, copy=False).view(np.uint64) ^ _SIGN_BIT
    if pa.types.is_decimal(data_type):
        unscaled = decimals.to_unscaled(column)
        return _rank_with_arrow(column) if unscaled is None else unscaled.view(np.uint64) ^ _SIGN_BIT
    return _rank_with_python(codec.decode(column), descending)


def _rank_with_arrow(column: pa.Array) -> Words:
    encoded = column.dictionary_encode()
    return buffers.to_numpy(pc.rank(encoded.dictionary)).take(buffers.to_numpy(encoded.indices))


def _rank_with_python(values: list[Any], descending: bool) -> Words:
    keys = [_to_comparable(value, -1 if descending else 9) for value in values]
    try:
        order = sorted(range(len(keys)), key=keys.__getitem__)
        increments = [keys[before] < keys[after] for before, after in pairwise(order)]
    except (TypeError, ValueError) as error:
        raise RecordError(f"These values have no order ({error}). Order by a number or a string.") from None
    ranks = np.empty(len(keys), np.uint64)
    ranks[order] = np.cumsum([0, *increments])
    return ranks


def _to_comparable(value: Any, null_rank: int, depth: int = 0) -> tuple[Any, ...]:
    """Return a tuple that starts with the rank of `value`'s type class."""
    if isinstance(value, (np.datetime64, np.timedelta64)):  # item() would return an int for some units
        return (null_rank,) if np.isnat(value) else (7, value)
    if isinstance(value, (np.number, np.bool_)):
        value = value.item()
    if value is None:
        return (null_rank,)
    if isinstance(value, (int, float, Decimal, Fraction)):
        return (0, value) if value == value else (1,)
    if isinstance(value, (str, bytes)):
        return (2 if isinstance(value, str) else 3, value)
    if isinstance(value, date):
        if value != value:  # pandas' NaT
            return (null_rank,)
        if isinstance(value, datetime):
            return 5, value.utcoffset() is not None, canonicalize_key(value)
        return 4, value
    if isinstance(value, (tuple, list, dict)):
        check_key_depth(depth + 1)
        items = value.values() if isinstance(value, dict) else value
        return 6, [_to_comparable(item, null_rank, depth + 1) for item in items]
    if (components := decompose_key(value)) is not None and not has_custom_order(value):
        return 8, get_key_type_class(value), _to_comparable(components, null_rank, depth)
    return 7, value


@kernel
def _normalize_floats(bits: Int64Array, words: Int64Array) -> None:
    for row in range(bits.size):
        magnitude = bits[row] & _MAGNITUDE_MASK
        signed = -magnitude if bits[row] < 0 else magnitude
        words[row] = (_INFINITY_BITS + 1 if magnitude > _INFINITY_BITS else signed) ^ ~_MAGNITUDE_MASK
