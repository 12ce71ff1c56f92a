"""Static types of a program's variables, for the rows on which it does not raise."""

import math
import operator
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from datetime import date, datetime, timedelta
from decimal import Decimal
from functools import reduce
from types import NoneType
from typing import Any

import pyarrow as pa

from raymr.data import codec
from raymr.vectorize import ir
from raymr.vectorize.conversion import MAX_SCALE, to_number
from raymr.vectorize.ir import COMPARISONS, Assign, Attribute, Constant, Method, Operand, Program
from raymr.vectorize.operations.numbers import INTEGER, REAL
from raymr.vectorize.operations.patterns import find_matches, replace_matches, split_at_matches

_CONVERSIONS: dict[Any, type] = {int: int, len: int, float: float, bool: bool, operator.not_: bool}
_CONVERSIONS |= {operator.contains: bool, operator.is_: bool, isinstance: bool, math.sqrt: float}
"""The operations whose result has one type, whatever the operands."""
_STRING_METHODS = ("lower", "upper", "strip", "lstrip", "rstrip", "replace", "title", "join")
_RESULT_TYPES: dict[tuple[Any, type], type] = {
    **{(Method(name), str): str for name in _STRING_METHODS},
    **{(Method(name), str): bool for name in ("startswith", "endswith", "isdigit", "isalpha")},
    **{(Method(name), str): int for name in ("count", "find", "index")},
    **{
        (operation, str): str
        for operation in (ir.get_slice, operator.getitem, ir.join_strings, replace_matches)
    },
    **{
        (operation, each): str
        for operation in (str, format)
        for each in (str, *REAL, Decimal, date, datetime)
    },
    **{(Attribute(name), each): int for name in ("year", "month", "day") for each in (date, datetime)},
    **{(Attribute(name), datetime): int for name in ("hour", "minute", "second")},
    **{(operation, each): each for operation in (abs, operator.neg) for each in (int, float)},
    (Attribute("days"), timedelta): int,
    (Method("date"), datetime): date,
}
"""The result type for an operation and the type of its first operand."""
_ARITHMETIC = (operator.add, operator.sub, operator.mul, operator.floordiv, operator.mod, operator.truediv)


@dataclass(frozen=True)
class StaticType:
    """The exact Python type of a value that is not None, or `object` if that is unknown."""

    value_type: type = object
    is_nullable: bool = False
    scale: int = 0
    components: Mapping[Any, StaticType] = field(default_factory=dict)
    """The type under each key of a dict, at each index of a tuple, or under None for all items of a list."""
    column: str | None = None
    """The input column that the value is."""

    def to_arrow(self) -> pa.DataType | None:
        """Return the type in which the codec stores such scalars."""
        return (
            pa.decimal128(38, self.scale)
            if self.value_type is Decimal
            else codec.SCALARS.get(self.value_type)
        )


UNKNOWN = StaticType()


def describe_row(columns: Mapping[str, pa.DataType]) -> StaticType:
    """Return the type of the rows that have exactly these `columns`, any of which may hold nulls."""
    components = {
        name: StaticType(_get_python_type(each), True, getattr(each, "scale", 0), column=name)
        for name, each in columns.items()
    }
    return StaticType(dict, components=components)


def _get_python_type(data_type: pa.DataType) -> type:
    if pa.types.is_timestamp(data_type):
        return datetime if data_type.tz is None and data_type.unit != "ns" else object
    if pa.types.is_decimal128(data_type):
        return Decimal if data_type.scale >= 0 else object
    if pa.types.is_integer(data_type):
        return int
    python_types = {pa.float32(): float, pa.string(): str} | {
        each: key for key, each in codec.SCALARS.items()
    }
    return python_types.get(data_type, object)


class TypeInference:
    """The types of all variables of `program`, given that of its argument."""

    def __init__(self, program: Program, argument: StaticType) -> None:
        self._program = program
        self._types: dict[Operand, StaticType] = {program.parameter: argument}
        self._run(program.statements)

    def get_type(self, operand: Operand) -> StaticType:
        """Return the type of `operand`."""
        if not isinstance(operand, Constant):
            return self._types.get(operand, UNKNOWN)
        number, scale = to_number(operand.value)
        is_known = type(operand.value) in (NoneType, int, str) or number is not None
        return StaticType(type(operand.value), operand.value is None, scale) if is_known else UNKNOWN

    def get_output_type(self) -> StaticType:
        """Return the type of every output of a `map` or `flat_map`."""
        if self._program.handles_exceptions:
            return UNKNOWN
        result = self.get_type(self._program.result)
        return _get_item_type(result) if self._program.cardinality == "many" else result

    def _run(self, statements: Sequence[ir.Statement]) -> None:
        for statement in statements:
            if isinstance(statement, Assign):
                self._types[statement.target] = self._infer(statement.operation, statement.operands)
            else:
                self._types[statement.item] = _get_item_type(self.get_type(statement.items))
                self._run(statement.body)
                self._types |= {target: self.get_type(operand) for target, operand in statement.results}

    def _infer(self, operation: Any, operands: Sequence[Any]) -> StaticType:
        types = list(map(self.get_type, operands))
        if operation in _CONVERSIONS:
            return StaticType(_CONVERSIONS[operation])
        if operation is ir.select:
            return _join_types(types[1], types[2])
        if container := _infer_container_operation(operation, operands, types):
            return container
        value_types = [each.value_type for each in types]
        if not types or object in value_types:
            return UNKNOWN
        if operation in COMPARISONS:
            return StaticType(bool)
        if operation in _ARITHMETIC:
            return _infer_arithmetic(operation, *types)
        if operation in (Method("split"), find_matches, split_at_matches) and value_types[0] is str:
            return _create_list_type([StaticType(str)])
        return StaticType(_RESULT_TYPES.get((operation, value_types[0]), object))


def _infer_container_operation(
    operation: Any, operands: Sequence[Any], types: list[StaticType]
) -> StaticType | None:
    keys = [
        operand.value if isinstance(operand, Constant) and type(operand.value) in (str, int) else None
        for operand in operands
    ]
    first = types[0] if types else UNKNOWN
    if operation is ir.build_tuple:
        return StaticType(tuple, components=dict(enumerate(types)))
    if operation is ir.build_list:
        return _create_list_type(types)
    if operation is ir.collect:
        entries = zip(types[1::3], operands[2::3])
        return _create_list_type(
            [_get_item_type(each) if is_spread.value else each for each, is_spread in entries]
        )
    if operation is ir.build_dict and None not in keys[::2]:
        return StaticType(dict, components=dict(zip(keys[::2], types[1::2])))
    if first.value_type is list and operation in (list, ir.get_slice):
        return replace(first, is_nullable=False)
    if first.value_type is list and operation is operator.getitem and types[1].value_type is int:
        return _get_item_type(first)
    if first.value_type in (dict, tuple) and operation in (operator.getitem, Method("get")) and len(keys) > 1:
        return first.components.get(keys[1], UNKNOWN)
    if first.value_type is not dict:
        return None
    if operation in (dict, Method("copy")):
        return replace(first, is_nullable=False)
    if operation is ir.merge_dicts and types[1].value_type is dict:
        return StaticType(dict, components={**first.components, **types[1].components})
    if operation is ir.set_item and keys[1] is not None:
        return StaticType(dict, components={**first.components, keys[1]: types[2]})
    return None


def _infer_arithmetic(operation: Any, left: StaticType, right: StaticType) -> StaticType:
    types = {left.value_type, right.value_type}
    if types <= set(REAL):
        return StaticType(int if types <= set(INTEGER) and operation is not operator.truediv else float)
    if types <= {int, Decimal} and operation in (operator.add, operator.sub, operator.mul):
        scale = left.scale + right.scale if operation is operator.mul else max(left.scale, right.scale)
        return StaticType(Decimal, scale=scale) if scale <= MAX_SCALE else UNKNOWN
    return StaticType(str) if types == {str} and operation is operator.add else UNKNOWN


def _create_list_type(item_types: Sequence[StaticType]) -> StaticType:
    return StaticType(list, components={None: reduce(_join_types, item_types) if item_types else UNKNOWN})


def _get_item_type(sequence: StaticType) -> StaticType:
    return sequence.components.get(None, UNKNOWN) if sequence.value_type is list else UNKNOWN


def _join_types(first: StaticType, second: StaticType) -> StaticType:
    if first == second:
        return first
    if NoneType in (first.value_type, second.value_type):
        return replace(second if first.value_type is NoneType else first, is_nullable=True, column=None)
    if (first.value_type, first.scale, [*first.components]) != (
        second.value_type,
        second.scale,
        [*second.components],
    ):
        return UNKNOWN
    components = {key: _join_types(each, second.components[key]) for key, each in first.components.items()}
    return StaticType(first.value_type, first.is_nullable or second.is_nullable, first.scale, components)
