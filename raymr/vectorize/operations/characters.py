"""Kernels for the string operations that depend on characters, not bytes: indexing, case and classes."""

import operator
from typing import Any

import numpy as np
import pyarrow.compute as pc

from raymr.data import buffers
from raymr.kernels.join_strings import join_strings
from raymr.vectorize import ir
from raymr.vectorize.conversion import ArrowVector
from raymr.vectorize.ir import Method
from raymr.vectorize.operations.ranges import get_item_positions, get_slice_ranges
from raymr.vectorize.operations.table import ANY, Call, Const, Value, register
from raymr.vectorize.vectors import (
    MAX_BYTES,
    Indices,
    ListVector,
    NumberVector,
    StringVector,
    Vector,
    accumulate_lengths,
    check_size,
)

_ASCII_METHODS = {
    **{name: f"ascii_{name}" for name in ("lower", "upper", "title", "capitalize", "swapcase")},
    **{f"is{name}": f"ascii_is_{name}" for name in ("alpha", "alnum", "lower", "upper")},
    **dict.fromkeys(("isdigit", "isdecimal", "isnumeric"), "ascii_is_decimal"),
    "casefold": "ascii_lower",
}
_CASE_METHODS = ("lower", "upper", "title", "swapcase", "casefold")  # a NUL resets their context


def guard_non_ascii(call: Call, strings: StringVector) -> StringVector:
    """Guard the rows that are not ASCII, and return `strings` with those rows empty."""
    if strings.is_ascii:
        return strings
    call.guard(is_guarded := ~buffers.to_mask(pc.string_is_ascii(strings.array)))
    return strings.with_ranges(strings.starts, np.where(is_guarded, strings.starts, strings.ends))


def is_first_byte(data: Any) -> Any:
    """Return whether each byte of the UTF-8 `data` starts a character."""
    return data & 0xC0 != 0x80


class _CharacterRanges:
    """The `starts` and `ends` of strings, counted in characters from the start of their data."""

    def __init__(self, strings: StringVector) -> None:
        self._byte_offsets: Indices | None = None
        self.starts, self.ends = strings.starts, strings.ends
        if not strings.is_ascii:
            strings = strings if strings.data.size < 2 * strings.byte_count else strings.compact()
            check_size(strings.data.size, MAX_BYTES // 8)
            is_first = np.append(is_first_byte(strings.data), True)
            self._byte_offsets, counts = np.flatnonzero(is_first), accumulate_lengths(is_first)
            self.starts, self.ends = counts.take(strings.starts), counts.take(strings.ends)
        self._strings = strings

    @property
    def character_count(self) -> int:
        return self._strings.data.size if self._byte_offsets is None else len(self._byte_offsets) - 1

    def get_substrings(self, starts: Indices, ends: Indices) -> StringVector:
        if self._byte_offsets is not None:
            starts, ends = self._byte_offsets.take(starts), self._byte_offsets.take(ends)
        return self._strings.with_ranges(starts, ends)


@register(len, str)
def _count_characters(call: Call, strings: StringVector) -> Vector:
    if strings.is_ascii:
        return NumberVector(int, strings.ends - strings.starts)
    return ArrowVector(pc.utf8_length(strings.array)).resolve()


@register(ir.get_slice, str, ANY, ANY)
def _slice_strings(call: Call, strings: StringVector, start: Value, stop: Value) -> Vector | None:
    characters = _CharacterRanges(strings)
    ranges = get_slice_ranges(call, characters.starts, characters.ends, start, stop)
    return None if ranges is None else characters.get_substrings(*ranges)


@register(operator.getitem, str, int)
def _get_character(call: Call, strings: StringVector, indices: NumberVector) -> Vector:
    characters = _CharacterRanges(strings)
    positions, is_inside = get_item_positions(call, characters.starts, characters.ends, indices)
    return characters.get_substrings(positions, positions + is_inside)


@register(list, str)
def _list_characters(call: Call, strings: StringVector) -> Vector:
    characters = _CharacterRanges(strings)
    check_size(characters.character_count, MAX_BYTES // 8)
    positions = np.arange(characters.character_count + 1)
    items = characters.get_substrings(positions[:-1], positions[1:])
    return ListVector(items, characters.starts, characters.ends)


@register(tuple(map(Method, _CASE_METHODS)), str)
def _convert_unicode_case(call: Call, strings: StringVector) -> Vector | None:
    return None if strings.is_ascii else _convert_joined_text(call, strings)


@register(Method("translate"), str, Const(dict))
def _translate_characters(call: Call, strings: StringVector, table: dict[Any, Any]) -> Vector | None:
    max_length = max((len(each) for each in table.values() if type(each) is str), default=1)
    check_size(strings.byte_count * max_length, MAX_BYTES)
    return None if 0 in table else _convert_joined_text(call, strings, table)


def _convert_joined_text(call: Call, strings: StringVector, *arguments: Any) -> Vector | None:
    """Call Python's own method once, on the strings joined with NULs."""
    joined = join_strings([strings.array, b"\0"], strings.length)
    text = str(StringVector.from_arrow(joined).data.data, "utf-8")
    return StringVector.from_terminated(call.operation(text, *arguments).encode(), strings.length)


@register(tuple(map(Method, _ASCII_METHODS)), str)
def _apply_ascii_method(call: Call, strings: StringVector) -> Vector:
    guard_non_ascii(call, strings)
    return ArrowVector(pc.call_function(_ASCII_METHODS[call.member_name], [strings.array])).resolve()
