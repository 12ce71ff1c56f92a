"""Kernels for `search`, `match` and `fullmatch` with a constant regular expression, and for their groups.

`re` is called on each string, and only the groups that the function reads become columns.
"""

import re
from contextlib import suppress
from operator import getitem, is_, itemgetter
from types import NoneType
from typing import Any

import numpy as np

from raymr.vectorize.conversion import from_values
from raymr.vectorize.ir import Constant, Method
from raymr.vectorize.operations.table import Call, Const, Value, register, register_unbounded
from raymr.vectorize.vectors import DictVector, Indices, NullVector, SequenceVector, StringVector, Vector

_GROUP = Const((int, str))


class _MatchVector(Vector):
    """The value of row `i` is `matches[indices[i]]`. Repeated rows thus share the columns of the groups."""

    def __init__(self, matches: list[re.Match[str]], indices: Indices) -> None:
        self.matches, self.indices, self.length = matches, indices, len(indices)
        self.pattern = matches[0].re

    def extract_group(self, group: int | str) -> Vector:
        """Return the text of `group`, which is None where it did not take part in the match."""
        texts, strings = list(map(itemgetter(group), self.matches)), None
        with suppress(TypeError):
            strings = StringVector.from_terminated("\0".join([*texts, ""]).encode(), len(texts))
        return (strings or from_values(texts)).take(self.indices)

    def _gather(self, indices: Indices) -> Vector:
        return _MatchVector(self.matches, self.indices.take(indices))

    def _decode(self) -> list[Any]:
        return list(map(self.matches.__getitem__, self.indices.tolist()))


def match_pattern(string: str, pattern: str, flags: int, method: str) -> re.Match[str] | None:
    """Return the result of `re.search`, `re.match` or `re.fullmatch`, whichever `method` names."""
    return getattr(re, method)(pattern, string, flags)


register_unbounded(match_pattern)  # `re` may backtrack exponentially


@register(match_pattern, str, Const(str), Const(int), Const(str))
def _match_strings(call: Call, strings: StringVector, pattern: str, flags: int, method: str) -> Vector:
    is_matched = call.get_unguarded_rows().copy()
    values = strings.gather(np.flatnonzero(is_matched)).to_list()
    results = list(map(getattr(re.compile(pattern, flags), method), values))
    if not (matches := list(filter(None, results))):
        return NullVector(strings.length)
    if len(matches) < len(results):
        is_matched[is_matched.copy()] = np.frombuffer(bytes(map(bool, results)), bool)
    return _MatchVector(matches, np.maximum(is_matched.cumsum() - 1, 0)).with_nulls(is_matched)


@register(bool, _MatchVector)
def _test_match(call: Call, matches: _MatchVector) -> Value:
    return Constant(True)


@register(is_, _MatchVector, Const(NoneType))
def _test_no_match(call: Call, matches: _MatchVector, none: None) -> Value:
    return Constant(False)


@register(getitem, _MatchVector, _GROUP)
@register(Method("group"), _MatchVector, _GROUP, ...)
def _get_groups(call: Call, matches: _MatchVector, *groups: int | str) -> Vector | None:
    if not set(groups) <= {*range(matches.pattern.groups + 1), *matches.pattern.groupindex}:
        return None
    columns = list(map(matches.extract_group, groups or [0]))
    return columns[0] if len(columns) == 1 else SequenceVector(tuple, columns, matches.length)


@register(Method("groups"), _MatchVector)
def _get_numbered_groups(call: Call, matches: _MatchVector) -> Vector:
    columns = list(map(matches.extract_group, range(1, matches.pattern.groups + 1)))
    return SequenceVector(tuple, columns, matches.length)


@register(Method("groupdict"), _MatchVector)
def _get_named_groups(call: Call, matches: _MatchVector) -> Vector:
    names = tuple(matches.pattern.groupindex)
    return DictVector(dict, list(map(matches.extract_group, names)), matches.length, names)
