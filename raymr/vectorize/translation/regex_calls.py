"""Translation of the calls to `re` that take a constant pattern."""

import math
import re
from types import BuiltinMethodType
from typing import Any

from raymr.vectorize.ir import Constant, Operation
from raymr.vectorize.operations import matches, patterns
from raymr.vectorize.translation.builder import Builder
from raymr.vectorize.translation.symbols import Captured, State, Symbol, UnsupportedError

_MATCH_METHODS = ("search", "match", "fullmatch")
_FUNCTIONS = (re.compile, re.findall, re.split, re.sub, re.search, re.match, re.fullmatch)
_OPERATIONS: dict[tuple[str, int], tuple[Operation, float]] = {
    ("findall", 1): (patterns.find_matches, 1),
    ("split", 1): (patterns.split_at_matches, 0),
    ("sub", 2): (patterns.replace_matches, math.inf),
    **{(name, 1): (matches.match_pattern, math.inf) for name in _MATCH_METHODS},
}
"""For a method of `re.Pattern` and its argument count, the operation and the most groups that it accepts."""
_FLAGS_POSITIONS = {"compile": 2, "findall": 3, **dict.fromkeys(_MATCH_METHODS, 3)}


def is_regex_function(function: Any) -> bool:
    """Return whether `translate_regex_call` handles calls to `function`."""
    is_method = isinstance(function, BuiltinMethodType) and type(function.__self__) is re.Pattern
    return is_method or any(function is each for each in _FUNCTIONS)


def translate_regex_call(
    builder: Builder, state: State, function: Any, arguments: list[Symbol], keywords: dict[str, Symbol]
) -> Symbol:
    """Return the result of calling `function`, which is one of `re` or a method of a compiled pattern."""
    name, keywords, arguments = function.__name__, dict(keywords), list(arguments)
    if compiled := getattr(function, "__self__", None):
        pattern, flags = compiled.pattern, compiled.flags
    else:
        has_positional_flags = len(arguments) == _FLAGS_POSITIONS.get(name)
        flags = _get_value(arguments.pop() if has_positional_flags else keywords.pop("flags", Constant(0)))
        pattern = _get_value(arguments.pop(0)) if arguments else None
    if type(pattern) is not str or type(flags) not in (int, re.RegexFlag) or flags & re.DEBUG:
        raise UnsupportedError("a regular expression that is not a constant string")
    compiled = re.compile(pattern, flags)
    if name == "compile" and not (arguments or keywords):
        return Captured(compiled, "re.compile()")
    operation, max_group_count = _OPERATIONS.get((name, len(arguments)), (None, 0))
    if keywords or operation is None or compiled.groups > max_group_count:
        raise UnsupportedError(f"this call to `re.{name}`")
    *options, string = [Constant(name), *arguments] if name in _MATCH_METHODS else arguments
    return builder.apply(state, operation, string, Constant(pattern), Constant(int(flags)), *options)


def _get_value(symbol: Symbol) -> Any:
    return symbol.value if isinstance(symbol, Constant | Captured) else None
