"""Kernels that compare, search, split, join and parse strings as UTF-8 bytes."""

import operator
from decimal import Decimal
from functools import reduce
from itertools import pairwise, starmap
from types import NoneType
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from raymr.data import buffers
from raymr.kernels import text
from raymr.kernels.join_strings import join_strings
from raymr.vectorize import ir
from raymr.vectorize.conversion import ArrowVector
from raymr.vectorize.ir import COMPARISONS, Method
from raymr.vectorize.merging import flatten_lists
from raymr.vectorize.operations.characters import guard_non_ascii
from raymr.vectorize.operations.numbers import MIRRORED, guard_magnitude, to_bools
from raymr.vectorize.operations.table import Call, Const, Value, register, register_without_kernel
from raymr.vectorize.vectors import (
    MAX_BYTES,
    FlatListVector,
    ListVector,
    NumberVector,
    SequenceVector,
    StringVector,
    Vector,
    check_size,
)

_WHITESPACE = "".join(filter(str.isspace, map(chr, range(0x3001))))  # U+3000 is the last.
_UNICODE_WHITESPACE_PATTERN = f"[{''.join(each for each in _WHITESPACE if not each.isascii())}]"
_ASCII_WHITESPACE = "".join(filter(str.isascii, _WHITESPACE)).encode()
_POWERS_OF_TEN = 10.0 ** np.arange(19)
_ARROW_COMPARISONS = dict(
    zip(COMPARISONS, ("equal", "not_equal", "less", "less_equal", "greater", "greater_equal"))
)
_ARROW_TRIMS = {"strip": pc.utf8_trim, "lstrip": pc.utf8_ltrim, "rstrip": pc.utf8_rtrim}

register_without_kernel(repr, ascii, ord, chr, Method("splitlines"))
register_without_kernel(*map(Method, ("rfind", "removeprefix", "removesuffix", "zfill", "ljust", "rjust")))
register_without_kernel(*map(Method, ("isspace", "istitle", "isascii", "format", "encode")))
register_without_kernel(str.maketrans)


def _from_arrow(array: pa.Array) -> Vector:
    return ArrowVector(array).resolve()


def _to_scalar(value: str) -> pa.Scalar:
    """Return `value` as a scalar, without `pa.scalar`, which imports pandas."""
    return buffers.from_bytes([value.encode()]).view(pa.large_string())[0]


@register(bool, str)
def _test_nonempty(call: Call, strings: StringVector) -> Vector:
    return to_bools(strings.ends > strings.starts)


@register(COMPARISONS, str, Const(str))
def _compare_with_constant(
    call: Call, strings: StringVector, constant: str, comparison: Any = None
) -> Vector:
    function = _ARROW_COMPARISONS[comparison or call.operation]
    return _from_arrow(pc.call_function(function, [strings.array, _to_scalar(constant)]))


@register(COMPARISONS, Const(str), str)
def _compare_constant_with(call: Call, constant: str, strings: StringVector) -> Value | None:
    return _compare_with_constant(call, strings, constant, MIRRORED[call.operation])


@register(COMPARISONS, str, str)
def _compare(call: Call, left: StringVector, right: StringVector) -> Vector:
    """UTF-8 bytes sort as their code points do."""
    return _from_arrow(pc.call_function(_ARROW_COMPARISONS[call.operation], [left.array, right.array]))


@register((Method("startswith"), Method("endswith")), str, Const((str, tuple)))
def _match_affix(call: Call, strings: StringVector, affixes: Any) -> Vector | None:
    affixes = affixes if type(affixes) is tuple else (affixes,)
    if set(map(type, affixes)) != {str}:
        return None
    function = pc.starts_with if call.member_name == "startswith" else pc.ends_with
    return _from_arrow(reduce(pc.or_, (function(strings.array, affix) for affix in affixes)))


@register(operator.contains, str, Const(str))
@register(Method("count"), str, Const(str))
def _match_substring(call: Call, strings: StringVector, substring: str) -> Vector | None:
    function = pc.match_substring if call.operation is operator.contains else pc.count_substring
    return _from_arrow(function(strings.array, substring)) if substring else None


@register((Method("find"), Method("index")), str, Const(str))
def _find_substring(call: Call, strings: StringVector, substring: str) -> Vector | None:
    if not substring:
        return None
    positions = buffers.to_numpy(pc.find_substring(guard_non_ascii(call, strings).array, substring))
    if call.member_name == "index":
        call.guard(positions < 0)
    return NumberVector(int, positions)


@register(Method("replace"), str, Const(str), Const(str))
def _replace_substring(call: Call, strings: StringVector, old: str, new: str) -> Vector | None:
    if not old:
        return None
    check_size(strings.byte_count * len(new) / len(old), 4 * MAX_BYTES)
    return _from_arrow(pc.replace_substring(strings.array, old, new))


@register(tuple(map(Method, _ARROW_TRIMS)), str)
@register(tuple(map(Method, _ARROW_TRIMS)), str, Const((str, NoneType)))
def _strip(call: Call, strings: StringVector, characters: str | None = None) -> Vector:
    characters = _WHITESPACE if characters is None else characters
    is_candidate = np.zeros(256, bool)
    is_candidate[list(characters.encode())] = True
    edges = (strings.starts, strings.ends - 1) if strings.data.size else ()
    if not any(is_candidate.take(strings.data.take(edge, mode="clip")).any() for edge in edges):
        return strings.with_ranges(strings.starts, strings.ends)
    return _from_arrow(_ARROW_TRIMS[call.member_name](strings.array, characters))


@register(Method("split"), str)
@register(Method("split"), str, Const((str, NoneType)))
@register(Method("split"), str, Const((str, NoneType)), Const(int))
def _split(
    call: Call, strings: StringVector, separator: str | None = None, max_splits: int = -1
) -> Vector | None:
    if separator == "" or abs(max_splits) >= 2**31:
        return None
    if separator is None:
        separators = _ASCII_WHITESPACE
        if not strings.is_ascii:
            call.guard(buffers.to_mask(pc.match_substring_regex(strings.array, _UNICODE_WHITESPACE_PATTERN)))
    elif len(separator.encode()) == 1:
        separators = separator.encode()
    else:
        return _from_arrow(pc.split_pattern(strings.array, separator, max_splits=max(max_splits, -1)))
    fields = split_at_bytes(strings, separators, keeps_empty=separator is not None)
    if max_splits < 0:
        return fields
    assert isinstance(fields.items, StringVector)
    exceeds_max_splits = fields.lengths > max_splits
    fields.items.ends[fields.starts[exceeds_max_splits] + max_splits] = strings.ends[exceeds_max_splits]
    return ListVector(fields.items, fields.starts, np.minimum(fields.ends, fields.starts + max_splits + 1))


def split_at_bytes(strings: StringVector, separators: bytes, keeps_empty: bool) -> FlatListVector:
    """Return the fields of each string between the bytes of the ASCII `separators`."""
    check_size(strings.byte_count, MAX_BYTES // 8)
    max_count = strings.byte_count // (1 if keeps_empty else 2) + strings.length
    offsets, starts, ends = text.split_ranges(
        strings.data, strings.starts, strings.ends, separators, keeps_empty, max_count
    )
    return FlatListVector(strings.with_ranges(starts, ends), offsets)


@register(Method("rsplit"), str, Const(str))
@register(Method("rsplit"), str, Const(str), Const(int))
def _split_from_right(
    call: Call, strings: StringVector, separator: str, max_splits: int = -1
) -> Vector | None:
    if len(separator.encode()) != 1 or abs(max_splits) >= 2**31:
        return None
    fields = split_at_bytes(strings, separator.encode(), keeps_empty=True)
    if max_splits < 0:
        return fields
    assert isinstance(fields.items, StringVector)
    first_fields = np.maximum(fields.starts, fields.ends - max_splits - 1)
    fields.items.starts[first_fields] = strings.starts
    return ListVector(fields.items, first_fields, fields.ends)


@register((Method("partition"), Method("rpartition")), str, Const(str))
def _partition_strings(call: Call, strings: StringVector, separator: str) -> Vector | None:
    if len(separator.encode()) != 1:
        return None
    fields = split_at_bytes(strings, separator.encode(), keeps_empty=True)
    assert isinstance(fields.items, StringVector)
    is_found = fields.lengths > 1
    if call.member_name == "partition":
        head_ends = fields.items.ends.take(fields.starts)
    else:
        head_ends = fields.items.starts.take(fields.ends - 1) - is_found
    bounds = pairwise((strings.starts, head_ends, head_ends + is_found, strings.ends))
    return SequenceVector(tuple, list(starmap(strings.with_ranges, bounds)), strings.length)


@register(operator.add, str, str)
@register(ir.join_strings, str, str, ...)
def _concatenate(call: Call, *parts: StringVector) -> Vector:
    return _from_arrow(join_strings([part.array for part in parts], call.rows.length))


@register(operator.mul, str, Const(int))
def _repeat(call: Call, strings: StringVector, count: int) -> Vector | None:
    if not 0 <= count < 2**31:
        return None
    check_size(strings.byte_count * count, MAX_BYTES)
    return _from_arrow(pc.binary_repeat(strings.array, buffers.from_numpy(np.array([count]))[0]))


@register(Method("join"), Const(str), (list, tuple))
def _join(call: Call, separator: str, sequences: Vector) -> Vector | None:
    lists = flatten_lists(sequences, call.get_unguarded_rows())
    items = lists.items.resolve()
    if not isinstance(items, StringVector) or items.valid is not None:
        return None
    check_size(items.length * len(separator), MAX_BYTES)
    array = pa.LargeListArray.from_arrays(buffers.from_numpy(lists.offsets), items.array)
    return _from_arrow(pc.binary_join(array, _to_scalar(separator)))


@register((str, format), (str, int))
def _convert_to_string(call: Call, vector: Vector) -> Vector:
    if isinstance(vector, StringVector):
        return vector.with_ranges(vector.starts, vector.ends)
    assert isinstance(vector, NumberVector)
    return _from_arrow(buffers.from_numpy(vector.values).cast(pa.large_string()))


@register((int, float, Decimal), str)
def _parse_number(call: Call, strings: StringVector) -> Vector | None:
    digits, scales = np.empty(strings.length, np.int64), np.empty(strings.length, np.int64)
    text.parse_numbers(strings.data, strings.starts, strings.ends, digits, scales)
    integers = NumberVector(int, digits)
    if call.operation is int:
        call.guard(scales != text.NO_POINT)
        return integers
    call.guard(scales == text.NOT_A_NUMBER)
    np.maximum(scales, 0, out=scales)
    if call.operation is float:
        guard_magnitude(call, integers)  # The quotient of two exact floats is correctly rounded.
        return NumberVector(float, digits / _POWERS_OF_TEN.take(scales))
    scales = scales[call.get_unguarded_rows()]
    return NumberVector(Decimal, digits, int(scales[0])) if len(scales) and not np.ptp(scales) else None
