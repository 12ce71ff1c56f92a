"""Kernels for `findall`, `split` and `sub` with a constant regular expression.

A pattern that is one character class, such as `\\w+` or `[^a-z]`, splits text at a set of characters, which
`re` itself determines. For any other pattern, `re` is called on each string.
"""

import re
from functools import lru_cache
from itertools import chain

import numpy as np

from raymr.vectorize.ir import Constant, Method
from raymr.vectorize.operations.characters import is_first_byte
from raymr.vectorize.operations.strings import split_at_bytes
from raymr.vectorize.operations.table import Call, Const, Value, register, register_unbounded
from raymr.vectorize.vectors import MAX_BYTES, FlatListVector, StringVector, accumulate_lengths, check_size

_CHARACTER_CLASS = re.compile(r"(\\[dDsSwWnt\W]|\[\^?+(\\.|[^][\\])+]|[^][\\.^$*+?{}()|])\+?")
_WHOLE_WORD = r"\b\w+\b"  # has the same matches as `\w+`
_CHUNK_LENGTH = 256  # few enough strings that their matches are still in the CPU cache when they are joined


def find_matches(string: str, pattern: str, flags: int) -> list[str]:
    """Return `re.findall(pattern, string, flags)`."""
    return re.findall(pattern, string, flags)


def split_at_matches(string: str, pattern: str, flags: int) -> list[str]:
    """Return `re.split(pattern, string, flags=flags)`."""
    return re.split(pattern, string, flags=flags)


def replace_matches(string: str, pattern: str, flags: int, replacement: str) -> str:
    """Return `re.sub(pattern, replacement, string, flags=flags)`."""
    return re.sub(pattern, replacement, string, flags=flags)


register_unbounded(find_matches, split_at_matches, replace_matches)  # `re` may backtrack exponentially


@lru_cache(maxsize=256)
def _classify_ascii(pattern: str, flags: int) -> tuple[bytes, bytes, bool]:
    """Return the ASCII bytes in the class and outside it, and whether `pattern` matches runs of them.

    Both sets are empty unless `pattern` is one character class.
    """
    if flags & re.VERBOSE or not (pattern == _WHOLE_WORD or _CHARACTER_CLASS.fullmatch(pattern)):
        return b"", b"", False
    members = bytes(code for code in range(128) if re.fullmatch(pattern, chr(code), flags))
    matches_runs = bool(members and re.fullmatch(pattern, 2 * chr(members[0]), flags))
    return members, bytes(range(128)).translate(None, members), matches_runs


def _split_by_class(
    strings: StringVector, pattern: str, flags: int, at_members: bool
) -> FlatListVector | None:
    """Split at each byte of the members of a class, or else at runs of other characters.

    Return None unless ASCII has both kinds of character.
    """
    members, others, _ = _classify_ascii(pattern, flags)
    if not (members and others):
        return None
    data = strings.data
    if not strings.is_ascii:  # replace the bytes of other characters with ASCII ones of the same kind
        check_size(data.size, MAX_BYTES // 8)
        data, positions = data.copy(), np.flatnonzero(data >= 128)
        encoded = data.take(positions)
        code_points = np.frombuffer(encoded.tobytes().decode().encode("utf-32-le"), np.uint32)
        substitutes = np.zeros(code_points.max() + 1, np.uint8)
        for code in np.flatnonzero(np.bincount(code_points)).tolist():
            substitutes[code] = members[0] if re.fullmatch(pattern, chr(code), flags) else others[0]
        data[positions] = substitutes.take(code_points).take(np.cumsum(is_first_byte(encoded)) - 1)
    substituted = StringVector(data, strings.starts, strings.ends)
    lists = split_at_bytes(substituted, members if at_members else others, keeps_empty=at_members)
    assert isinstance(lists.items, StringVector)
    return FlatListVector(strings.with_ranges(lists.items.starts, lists.items.ends), lists.offsets)


@register(find_matches, str, Const(str), Const(int))
def _find_runs(call: Call, strings: StringVector, pattern: str, flags: int) -> Value | None:
    *_, matches_runs = _classify_ascii(pattern, flags)
    return _split_by_class(strings, pattern, flags, at_members=False) if matches_runs else None


@register(split_at_matches, str, Const(str), Const(int))
def _split_at_class(call: Call, strings: StringVector, pattern: str, flags: int) -> Value | None:
    if not (lists := _split_by_class(strings, pattern, flags, at_members=True)):
        return None
    *_, matches_runs = _classify_ascii(pattern, flags)
    fields = lists.items
    assert isinstance(fields, StringVector)
    if matches_runs:
        is_kept = fields.ends > fields.starts
    elif strings.is_ascii:
        return lists
    else:  # drop the empty fields between the bytes of one character
        is_kept = is_first_byte(strings.data.take(fields.starts, mode="clip"))
    is_kept[lists.starts] = is_kept[lists.ends - 1] = True
    return FlatListVector(fields.gather(np.flatnonzero(is_kept)), accumulate_lengths(is_kept)[lists.offsets])


@register(replace_matches, str, Const(str), Const(int), Const(str))
def _replace_class(
    call: Call, strings: StringVector, pattern: str, flags: int, replacement: str
) -> Value | None:
    if "\\" in replacement or (fields := _split_at_class(call, strings, pattern, flags)) is None:
        return None
    return call.apply(Method("join"), Constant(replacement), fields)


@register((find_matches, split_at_matches), str, Const(str), Const(int))
def _call_pattern(call: Call, strings: StringVector, pattern: str, flags: int) -> Value | None:
    """Call `re` on each string. Joining its results is several times as fast as encoding lists."""
    compiled = re.compile(pattern, flags)
    get_strings = compiled.findall if call.operation is find_matches else compiled.split
    rows = np.flatnonzero(call.get_unguarded_rows())
    values, text = strings.gather(rows).to_list(), bytearray()
    counts: list[int] = []
    for start in range(0, len(values), _CHUNK_LENGTH):
        lists = list(map(get_strings, values[start : start + _CHUNK_LENGTH]))
        counts += map(len, lists)
        text += "\0".join(chain(*lists, [""])).encode()
        check_size(len(text), MAX_BYTES // 8)
    lengths = np.zeros(strings.length, np.int64)
    lengths[rows] = counts
    offsets = accumulate_lengths(lengths)
    items = StringVector.from_terminated(text, offsets[-1])
    return items and FlatListVector(items, offsets)
