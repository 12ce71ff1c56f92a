"""The intermediate representation (IR): straight-line code in static single assignment form.

There are no jumps. Each statement has a condition, and applies only to the rows for which that is true. An
operation is the Python callable that defines its meaning, so any kernel can be replaced by calling it.
"""

import functools
import operator
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any, Literal

Operation = Callable[..., Any]
MapMode = Literal["map", "flat_map", "filter"]
FunctionRole = Literal["map", "flat_map", "filter", "value"]
"""How an operator uses a function's result. "value" is one value per record, such as a sort key."""
COMPARISONS = (operator.eq, operator.ne, operator.lt, operator.le, operator.gt, operator.ge)
BOOLEAN_OPERATIONS = (*COMPARISONS, operator.contains, operator.is_, operator.not_, bool, isinstance)
"""The operations that always return a bool for built-in data."""


@dataclass(frozen=True, eq=False, slots=True)
class Variable:
    """A value that differs between rows. It is assigned once."""


@dataclass(frozen=True, eq=False, slots=True)
class Constant:
    """A value that is the same for all rows."""

    value: Any


Operand = Variable | Constant
ALWAYS = Constant(True)


@dataclass(frozen=True)
class Assign:
    """`if condition: target = operation(*operands)`."""

    target: Variable
    operation: Operation
    operands: tuple[Operand, ...]
    condition: Operand


@dataclass(frozen=True)
class Loop:
    """`if condition: for item in items: body`, in which no iteration depends on another."""

    item: Variable
    items: Operand
    condition: Operand
    body: tuple[Statement, ...]
    results: tuple[tuple[Variable, Operand], ...]
    """Each target receives the concatenation, over all iterations, of a list that the body computes."""


Statement = Assign | Loop


@dataclass(frozen=True)
class Program:
    """A function, translated for one role."""

    parameter: Variable
    statements: tuple[Statement, ...]
    result: Operand
    cardinality: Literal["one", "many", "filter"]
    """Whether `result` is the output, a list of outputs, or a bool that keeps the input."""
    mutates_argument: bool
    captures_mutable: bool
    """Whether an output may alias a list, dict or set that outlives the call."""
    reads_shared_global: bool
    """Whether it reads a variable of an imported module, which other functions could assign."""
    handles_exceptions: bool
    """Whether a row on which a statement raises may still have outputs."""

    @property
    def may_alias_outputs(self) -> bool:
        """Whether modifying one output could affect another, or a later call."""
        return self.cardinality == "many" or (self.cardinality == "one" and self.captures_mutable)

    def iter_statements(self) -> Iterator[Statement]:
        """Yield all statements, each loop before its body."""
        pending = list(reversed(self.statements))
        while pending:
            yield (statement := pending.pop())
            if isinstance(statement, Loop):
                pending += reversed(statement.body)


@dataclass(frozen=True)
class Method:
    """The operation `receiver.name(*arguments)`."""

    name: str

    def __call__(self, receiver: Any, *arguments: Any) -> Any:
        return getattr(receiver, self.name)(*arguments)


@dataclass(frozen=True)
class Attribute:
    """The operation `receiver.name`."""

    name: str

    def __call__(self, receiver: Any) -> Any:
        return getattr(receiver, self.name)


def conjoin(condition: bool, test: bool) -> bool:
    """Return `condition and test`. `test` is undefined where `condition` is false."""
    return condition and test


def conjoin_negated(condition: bool, test: bool) -> bool:
    """Return `condition and not test`. `test` is undefined where `condition` is false."""
    return condition and not test


def disjoin(first: bool, second: bool) -> bool:
    """Return `first or second`, for two conditions."""
    return first or second


def select(condition: bool, if_true: Any, if_false: Any) -> Any:
    """Return one of two values. The other may be undefined."""
    return if_true if condition else if_false


def collect(*entries: Any) -> list[Any]:
    """Return a list built from flattened (condition, value, is_spread) triples."""
    triples = zip(entries[::3], entries[1::3], entries[2::3])
    return [item for keep, value, is_spread in triples if keep for item in (value if is_spread else [value])]


def require(test: bool) -> None:
    """Raise unless `test` is true, which hands the row to the interpreter."""
    if not test:
        raise ValueError("The original function raises an exception for this row.")


def build_tuple(*items: Any) -> tuple[Any, ...]:
    """Return a tuple of `items`."""
    return items


def build_list(*items: Any) -> list[Any]:
    """Return a list of `items`."""
    return list(items)


def build_dict(*keys_and_values: Any) -> dict[Any, Any]:
    """Return a dict of alternating keys and values."""
    return dict(zip(keys_and_values[::2], keys_and_values[1::2]))


def build_instance(cls: type, state: Any) -> Any:
    """Return the instance of a dataclass or named tuple whose attribute dict or items are `state`."""
    if issubclass(cls, tuple):
        return tuple.__new__(cls, state)
    instance: Any = object.__new__(cls)
    for name, value in state.items():
        object.__setattr__(instance, name, value)
    return instance


def merge_dicts(first: dict[Any, Any], second: dict[Any, Any]) -> dict[Any, Any]:
    """Return `{**first, **second}`."""
    return {**first, **second}


def set_item(container: Any, key: Any, value: Any) -> Any:
    """Return a copy of `container` after `container[key] = value`."""
    container = container.copy()
    container[key] = value
    return container


def delete_item(container: Any, key: Any) -> Any:
    """Return a copy of `container` after `del container[key]`."""
    container = container.copy()
    del container[key]
    return container


def get_slice(sequence: Any, start: Any, stop: Any) -> Any:
    """Return `sequence[start:stop]`."""
    return sequence[start:stop]


def join_strings(*parts: str) -> str:
    """Return the concatenation of the `parts` of an f-string."""
    return "".join(parts)


def require_immutable(value: Any) -> None:
    """Raise if an augmented assignment would modify `value` in place."""
    require(type(value) not in (list, dict, set))


def add_in_order(initial: Any, terms: list[Any]) -> Any:
    """Return `initial` plus each of `terms` in turn. Unlike `sum`, this does not compensate for rounding."""
    return functools.reduce(operator.add, terms, initial)


def list_range(*bounds: int) -> list[int]:
    """Return `list(range(*bounds))`, unless that is too long to materialize for a whole batch."""
    require(len(numbers := range(*bounds)) < 1 << 16)
    return list(numbers)


def list_zip(*lists: list[Any]) -> list[tuple[Any, ...]]:
    """Return `list(zip(*lists))`."""
    return list(zip(*lists))


def list_dict_view(mapping: dict[Any, Any], method: str) -> list[Any]:
    """Return the `keys`, `values` or `items` of `mapping` as a list."""
    return list(getattr(mapping, method)())
