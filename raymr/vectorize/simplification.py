"""Simplification of the conditions that branches and `and`, `or` and chained comparisons translate to.

Each condition is a propositional formula over a program's tests, so equal ones are found by truth table. A
table is an int with one bit for each assignment of truth values to the tests.
"""

from collections.abc import Sequence
from dataclasses import replace
from functools import cache

from raymr.vectorize import ir
from raymr.vectorize.ir import ALWAYS, Assign, Constant, Loop, Operand, Program, Statement

_MAX_TEST_COUNT = 12  # conditions that depend on later tests are left unchanged
_TRUE = (1 << (1 << _MAX_TEST_COUNT)) - 1
_CONTROL_OPERATIONS = (ir.conjoin, ir.conjoin_negated, ir.disjoin, ir.select)


def simplify_conditions(program: Program) -> Program:
    """Return an equivalent program that computes each distinct condition once, and only if it is used."""
    simplifier = _Simplifier()
    statements = simplifier.simplify_block(program.statements, {ALWAYS: _TRUE})
    result = simplifier.resolve_alias(program.result)
    return replace(program, statements=_remove_unused(statements, {result}), result=result)


@cache
def _create_test_table(index: int) -> int:
    """Return the table that is true for the assignments whose number has the bit `index` set."""
    run_length = 1 << index
    return _TRUE // ((1 << run_length) + 1) << run_length


class _Simplifier:
    def __init__(self) -> None:
        self._aliases: dict[Operand, Operand] = {}
        self._test_count = 0

    def resolve_alias(self, operand: Operand) -> Operand:
        return self._aliases.get(operand, operand)

    def simplify_block(self, statements: Sequence[Statement], tables: dict[Operand, int]) -> list[Statement]:
        """Return `statements` without duplicate conditions. `tables` has those of the bools in scope."""
        simplified: list[Statement] = []
        for statement in statements:
            condition = self.resolve_alias(statement.condition)
            if isinstance(statement, Loop):
                body = tuple(self.simplify_block(statement.body, dict(tables)))
                results = tuple((target, self.resolve_alias(each)) for target, each in statement.results)
                items = self.resolve_alias(statement.items)
                simplified.append(Loop(statement.item, items, condition, body, results))
                continue
            operands = tuple(map(self.resolve_alias, statement.operands))
            statement = Assign(statement.target, statement.operation, operands, condition)
            if (table := _compute_table(statement, tables)) is not None:
                if equal := next((each for each in tables if tables[each] == table), None):
                    self._aliases[statement.target] = equal
                    continue
                if statement.operation is ir.select:
                    statement = _replace_select(statement, table, tables)
            if table is not None and statement.operation is not ir.select:
                tables[statement.target] = _compute_table(statement, tables) or 0
            elif table is not None or statement.operation in ir.BOOLEAN_OPERATIONS:
                self._add_test(statement.target, tables)
            simplified.append(statement)
        return simplified

    def _add_test(self, test: Operand, tables: dict[Operand, int]) -> None:
        """Make `test` an independent variable: it is arbitrary where its statement does not apply."""
        if self._test_count < _MAX_TEST_COUNT:
            tables[test] = _create_test_table(self._test_count)
            self._test_count += 1


def _get_table(operand: Operand, tables: dict[Operand, int]) -> int | None:
    if isinstance(operand, Constant) and type(operand.value) is bool:
        return _TRUE * operand.value
    return tables.get(operand)


def _compute_table(statement: Assign, tables: dict[Operand, int]) -> int | None:
    """Return the table of the target of `statement`, or None unless it combines known bools."""
    if statement.operation not in _CONTROL_OPERATIONS:
        return None
    operands = [table for each in statement.operands if (table := _get_table(each, tables)) is not None]
    if len(operands) < len(statement.operands) or statement.condition not in tables:
        return None
    first, second = operands[:2]
    if statement.operation is ir.select:
        return first & second | ~first & operands[2]
    if statement.operation is ir.disjoin:
        return first | second
    return first & (second if statement.operation is ir.conjoin else ~second)


def _replace_select(select: Assign, table: int, tables: dict[Operand, int]) -> Assign:
    """Return a conjunction or disjunction that equals `select` wherever that applies, or else `select`."""
    test, if_true, if_false = select.operands
    for operation, operand in ((ir.conjoin, if_true), (ir.disjoin, if_false)):
        candidate = Assign(select.target, operation, (test, operand), ALWAYS)
        if not ((_compute_table(candidate, tables) or 0) ^ table) & tables[select.condition]:
            return candidate
    return select


def _remove_unused(statements: Sequence[Statement], used: set[Operand]) -> tuple[Statement, ...]:
    """Drop the control statements that `used` does not depend on. Any other statement may reject rows."""
    kept: list[Statement] = []
    for statement in reversed(statements):
        if isinstance(statement, Loop):
            used.update((statement.items, *(operand for _, operand in statement.results)))
            statement = replace(statement, body=_remove_unused(statement.body, used))
        elif statement.operation in _CONTROL_OPERATIONS and statement.target not in used:
            continue
        else:
            used.update(statement.operands)
        used.add(statement.condition)
        kept.append(statement)
    return tuple(reversed(kept))
