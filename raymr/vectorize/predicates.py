"""Arrow expressions that rule out the rows which a filter function certainly drops without raising.

Each path through the function is followed, deciding one test at a time. Arrow evaluates a comparison with
null to null, which counts as false here, since no formula is negated once it has been built.
"""

import decimal
import operator
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass, replace
from datetime import date, datetime
from decimal import Decimal
from fractions import Fraction
from functools import partial, reduce
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc

from raymr.vectorize import ir
from raymr.vectorize.conversion import MICROSECONDS_PER_UNIT, to_number
from raymr.vectorize.ir import COMPARISONS, Assign, Attribute, Constant, Loop, Method, Operand, Program
from raymr.vectorize.operations.numbers import MIRRORED, is_finite_number, to_threshold
from raymr.vectorize.type_inference import StaticType, TypeInference, describe_row

_MAX_DECISIONS = 200
_MAX_MEMBERS = 32
_NUMBERS = {bool, int, float, Decimal}
_STRING_TESTS = (Method("startswith"), Method("endswith"), operator.contains)
# These take a function for the truth of each operand, so that they short-circuit.
_LOGIC: dict[Any, Callable[..., bool]] = {
    ir.conjoin: lambda condition, test: condition() and test(),
    ir.conjoin_negated: lambda condition, test: condition() and not test(),
    ir.disjoin: lambda first, second: first() or second(),
    ir.select: lambda condition, if_true, if_false: if_true() if condition() else if_false(),
    operator.not_: lambda test: not test(),
}
_TOTAL_OPERATIONS = {
    *((Method(name), str) for name in ("lower", "upper", "strip", "isdigit", "isalpha")),
    *((Attribute(name), each) for name in ("year", "month", "day") for each in (date, datetime)),
    (len, str),
}
"""The unary operations, with their operand's type, that raise only for None."""


type Formula = pc.Expression | bool
"""A condition on a row. It may also be true where the exact condition is false."""


def _conjoin(first: Formula, second: Formula) -> Formula:
    if first is False or second is True:
        return first
    return second if isinstance(first, bool) or second is False else first & second


def _disjoin(first: Formula, second: Formula) -> Formula:
    if first is True or second is False:
        return first
    return second if isinstance(first, bool) or second is True else first | second


@dataclass(frozen=True)
class _Test:
    """What is known about the result of an operation."""

    may_be_true: Formula = True
    may_be_false: Formula = True
    required_columns: tuple[str, ...] = ()
    """The columns whose nulls make the operation raise."""
    may_raise: bool = False
    """Whether it may raise for any other reason."""
    null_column: str | None = None
    """The column that it tests for None."""


_UNKNOWN_TEST = _Test(may_raise=True)


@dataclass(frozen=True)
class Predicate:
    """What some consecutive filter functions require of a row."""

    expression: pc.Expression
    """True wherever the functions may all return true, or one may raise. Other rows can be dropped unread."""
    description: str
    """The same without the terms for errors, for plans."""


def derive_predicate(
    programs: Sequence[Program],
    columns: Mapping[str, pa.DataType],
    usable_columns: Collection[str] | None = None,
) -> Predicate | None:
    """Return the predicate of the filters `programs` on rows with `columns`, or None if it rules out nothing.

    The expression refers only to `usable_columns`, if that is given.
    """
    explorer = _PathExplorer(programs, columns, columns if usable_columns is None else usable_columns)
    may_pass, may_pass_or_raise = explorer.explore(0, {}, frozenset())
    if may_pass_or_raise is True:
        return None
    return Predicate(pc.scalar(False) if may_pass_or_raise is False else may_pass_or_raise, str(may_pass))


class _UndecidedError(Exception):
    """The current path depends on the truth of the variable in `args[0]`."""


class _PathExplorer:
    def __init__(
        self, programs: Sequence[Program], columns: Mapping[str, pa.DataType], usable_columns: Collection[str]
    ) -> None:
        self._columns, self._usable_columns = columns, usable_columns
        self._steps: list[Assign | Loop | Operand] = []
        """Each function's statements, followed by its result."""
        self._definitions: dict[Operand, Assign] = {}
        self._tests: dict[Operand, _Test] = {}
        self._decision_count = 0
        for program in programs:
            get_type = TypeInference(program, describe_row(columns)).get_type
            self._steps += [*program.statements, program.result]
            for each in program.statements:
                if isinstance(each, Assign):
                    self._definitions[each.target] = each
                    types = list(map(get_type, each.operands))
                    self._tests[each.target] = self._analyze(each.operation, each.operands, types)

    def explore(
        self, start: int, truths: dict[Operand, bool], valid_columns: frozenset[str]
    ) -> tuple[Formula, Formula]:
        """Return where the steps from `start` may keep a row, and where they may keep it or raise."""
        errors: Formula = False
        outcome: tuple[Formula, Formula] = True, True
        for index, step in enumerate(self._steps[start:], start):
            try:
                if not isinstance(step, Assign | Loop):
                    if not self._decide(step, truths):
                        outcome = False, False
                        break
                elif self._decide(step.condition, truths):
                    test = self._tests[step.target] if isinstance(step, Assign) else _UNKNOWN_TEST
                    null_tests = (
                        pc.field(name).is_null()
                        for name in test.required_columns
                        if name not in valid_columns
                    )
                    errors = test.may_raise or reduce(_disjoin, null_tests, errors)
                    valid_columns |= set(test.required_columns)
            except _UndecidedError as error:
                outcome = self._branch(index, truths, valid_columns, error.args[0])
                break
        return outcome[0], _disjoin(errors, outcome[1])

    def _branch(
        self, index: int, truths: dict[Operand, bool], valid_columns: frozenset[str], variable: Operand
    ) -> tuple[Formula, Formula]:
        self._decision_count += 1
        if self._decision_count > _MAX_DECISIONS:
            return True, True
        test = self._tests.get(variable, _UNKNOWN_TEST)
        if_true = self.explore(index, truths | {variable: True}, valid_columns)
        valid_columns |= {test.null_column} if test.null_column else set()
        if_false = self.explore(index, truths | {variable: False}, valid_columns)
        may_pass, may_pass_or_raise = (
            _disjoin(
                first if second is True else _conjoin(test.may_be_true, first),
                second if first is True else _conjoin(test.may_be_false, second),
            )
            for first, second in zip(if_true, if_false)
        )
        return may_pass, may_pass_or_raise

    def _decide(self, operand: Operand, truths: dict[Operand, bool]) -> bool:
        """Return the truth of `operand` on the path with these `truths`, to which it is added."""
        if isinstance(operand, Constant):
            return bool(operand.value)
        if operand not in truths:
            definition = self._definitions.get(operand)
            if definition is None or definition.operation not in _LOGIC:
                raise _UndecidedError(operand)
            truths[operand] = _LOGIC[definition.operation](
                *(partial(self._decide, each, truths) for each in definition.operands)
            )
        return truths[operand]

    def _analyze(self, operation: Any, operands: Sequence[Any], types: list[StaticType]) -> _Test:
        if operation in _LOGIC:
            return _Test()
        value_types = [each.value_type for each in types]
        nullable_columns = tuple(each.column or "" for each in types if each.is_nullable)
        is_usable = all(name and name in self._usable_columns for name in nullable_columns)
        strict = _Test(required_columns=nullable_columns) if is_usable else _UNKNOWN_TEST
        constant = operands[-1].value if operands and isinstance(operands[-1], Constant) else NotImplemented
        if operation in (operator.getitem, Method("get")) and value_types[:2] == [dict, str]:
            is_present = isinstance(operands[1], Constant) and operands[1].value in types[0].components
            return strict if is_present else _UNKNOWN_TEST
        if operation is operator.is_:
            if constant is not None or (name := types[0].column) is None or name not in self._usable_columns:
                return _Test()
            return _Test(pc.field(name).is_null(), pc.field(name).is_valid(), null_column=name)
        if operation is operator.contains and isinstance(operands[0], Constant) and value_types[0] is not str:
            return self._test_membership(operands[0].value, types[1])
        if object in value_types:
            return _UNKNOWN_TEST
        if operation is bool:
            return self._compare(operator.eq, types[0], True) if value_types == [bool] else _Test()
        if operation in COMPARISONS and _are_comparable(operands, value_types):
            if isinstance(operands[0], Constant):
                test = self._compare(MIRRORED[operation], types[1], operands[0].value)
            else:
                test = self._compare(operation, types[0], constant)
            if operation in (operator.eq, operator.ne):
                return test
            return replace(strict, may_be_true=test.may_be_true, may_be_false=test.may_be_false)
        is_string_test = operation in _STRING_TESTS and value_types == [str, str]
        return strict if is_string_test or (operation, *value_types) in _TOTAL_OPERATIONS else _UNKNOWN_TEST

    def _test_membership(self, container: Any, value: StaticType) -> _Test:
        if type(container) not in (tuple, list, set, frozenset, dict) or value.value_type not in (
            str,
            int,
            date,
        ):
            return _UNKNOWN_TEST
        if len(container) > _MAX_MEMBERS or not set(map(type, container)) <= {value.value_type}:
            return _Test()
        matches = [self._compare(operator.eq, value, member) for member in sorted(container)]
        may_match = reduce(_disjoin, (each.may_be_true for each in matches), False)
        return _Test(may_match, reduce(_conjoin, (each.may_be_false for each in matches), True))

    def _compare(self, comparison: Any, value: StaticType, constant: Any) -> _Test:
        if constant is NotImplemented or value.column is None or value.column not in self._usable_columns:
            return _Test()
        if (literal := _create_literal(comparison, constant, self._columns[value.column])) is None:
            return _Test()
        column = pc.field(value.column)
        test = comparison(column, literal)
        return _Test(
            test | column.is_null() if comparison is operator.ne else test,
            ~test | column.is_null() if comparison is operator.eq else ~test,
        )


def _are_comparable(operands: Sequence[Operand], value_types: list[type]) -> bool:
    """Return whether comparing values of these types raises only if one is None."""
    if not set(value_types) <= _NUMBERS:
        return value_types[0] is value_types[1] and value_types[0] in (str, date, datetime)
    if {float, Decimal} <= set(value_types):  # NaN would raise.
        number = operands[value_types.index(float)]
        is_trapped = decimal.getcontext().traps[decimal.FloatOperation]
        return isinstance(number, Constant) and is_finite_number(number.value) and not is_trapped
    return True


def _create_literal(comparison: Any, constant: Any, data_type: pa.DataType) -> pa.Scalar | None:
    """Return a scalar with which Arrow compares a column of `data_type` as Python does with `constant`."""
    try:
        if pa.types.is_floating(data_type):
            return pa.scalar(float(constant)) if float(constant) == constant else None
        if pa.types.is_timestamp(data_type):
            constant = Fraction(to_number(constant)[0], MICROSECONDS_PER_UNIT[data_type.unit])
        elif not (pa.types.is_integer(data_type) or pa.types.is_decimal(data_type)):
            return pa.scalar(constant, data_type)
        scale = getattr(data_type, "scale", 0)
        if (threshold := to_threshold(comparison, constant, scale)) is None:
            return None
        return pa.scalar(
            Decimal(f"{threshold}E-{scale}") if pa.types.is_decimal(data_type) else threshold, data_type
        )
    except pa.ArrowException, OverflowError, TypeError, ValueError:
        return None
