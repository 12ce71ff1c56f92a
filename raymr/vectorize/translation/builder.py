"""Emission of IR statements for operations on symbols."""

import operator
from collections.abc import Callable, Iterator, Sequence, Sized
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from typing import Any

from raymr.vectorize import ir
from raymr.vectorize.builtin_data import get_data_types
from raymr.vectorize.ir import ALWAYS, Assign, Constant, Loop, Operand, Operation, Statement, Variable
from raymr.vectorize.operations.table import is_unbounded
from raymr.vectorize.translation.symbols import (
    NULL,
    BoundMethod,
    Captured,
    ListEntry,
    LocalIterator,
    LocalList,
    LocalObject,
    LocalTuple,
    Mutable,
    PendingGenerator,
    Phi,
    RunningTotal,
    State,
    Symbol,
    UnsupportedError,
    create_serial_number,
)

_MAX_STATEMENTS = 1000
_MAX_UNROLLED_ITEMS = 32
_MAX_FOLDED_COUNT = 1000
# These do not return or retain their first operand, so it may still be modified afterwards.
_READING_OPERATIONS = (
    *(operator.getitem, operator.contains, operator.is_, bool, len, dict, isinstance),
    *(ir.Method("get"), ir.Method("copy"), ir.set_item, ir.delete_item, ir.merge_dicts),
)
_GROWING_OPERATIONS = (operator.pow, pow, operator.lshift, *map(ir.Method, ("zfill", "ljust", "rjust")))
_UNFOLDED_OPERATIONS = (ir.build_dict, ir.build_list, ir.build_instance, ir.collect)


def _is_foldable(operation: Operation, constants: list[Any]) -> bool:
    """Return whether to compute a constant result now. The driver must not build a huge one."""
    is_repetition = operation is operator.mul and any(isinstance(each, Sized) for each in constants)
    if is_repetition or operation in _GROWING_OPERATIONS:
        return all(each <= _MAX_FOLDED_COUNT for each in constants if type(each) is int)
    return operation not in _UNFOLDED_OPERATIONS


@dataclass
class _LoopScope:
    first_serial_number: int = field(default_factory=create_serial_number)
    statements: list[Statement] = field(default_factory=list)
    appended: dict[LocalList, LocalList] = field(default_factory=dict)
    """For each outer list that the body appends to, the items of one iteration."""


class Builder:
    """Accumulates the statements of one program, and tracks which objects may be modified."""

    def __init__(self, run_generator: Callable[[PendingGenerator, State], LocalList]) -> None:
        self._run_generator = run_generator
        self._scopes = [_LoopScope()]
        self._statement_count = 0
        self.unbounded_count = 0
        """The number of statements so far that may take arbitrarily long."""
        self._generator_serial_number = 0
        self._branches: dict[Operand, tuple[Operand, Operand]] = {}
        """For the condition of each branch, that of its sibling and that of their parent."""
        self._booleans: set[Operand] = set()

    @property
    def statements(self) -> tuple[Statement, ...]:
        """The top-level statements so far."""
        return tuple(self._scopes[0].statements)

    def emit(self, operation: Operation, operands: Sequence[Operand], condition: Operand) -> Variable:
        """Append an `Assign` to the innermost scope and return its target."""
        self._statement_count += 1
        self.unbounded_count += is_unbounded(operation)
        if self._statement_count > _MAX_STATEMENTS:
            raise UnsupportedError(f"more than {_MAX_STATEMENTS} operations")
        self._scopes[-1].statements.append(
            Assign(target := Variable(), operation, tuple(operands), condition)
        )
        if operation in ir.BOOLEAN_OPERATIONS:
            self._booleans.add(target)
        return target

    def apply(self, state: State, operation: Operation, *arguments: Symbol) -> Operand:
        """Return the result of `operation(*arguments)`, which is folded if all are constants."""
        is_reading = operation in _READING_OPERATIONS
        operands = [
            self.to_operand(state, argument, freezes=bool(index) or not is_reading)
            for index, argument in enumerate(arguments)
        ]
        constants = [operand.value for operand in operands if isinstance(operand, Constant)]
        if len(constants) == len(operands) and _is_foldable(operation, constants):
            with suppress(Exception):  # The statement will raise for the rows that reach it.
                if get_data_types(result := operation(*constants)):
                    return Constant(result)
        return self.emit(operation, operands, state.condition)

    def to_operand(self, state: State, symbol: Symbol, freezes: bool = True) -> Operand:
        """Return the current value of `symbol`. If `freezes`, the result may alias it from now on."""
        match symbol:
            case Variable() | Constant():
                return symbol
            case Mutable():
                if freezes:
                    state.frozen.add(symbol)
                return self.to_operand(state, state.heap[symbol])
            case LocalTuple(items):
                return self.apply(state, ir.build_tuple, *items)
            case LocalList():
                if (static_items := self._read_list(state, symbol)) is not None:
                    return self.emit(ir.build_list, static_items, state.condition)
                triples = ((each.condition, each.value, Constant(each.is_spread)) for each in symbol.entries)
                return self.emit(ir.collect, [part for each in triples for part in each], state.condition)
            case Phi():
                return self._distribute(state, symbol, lambda path, arm: self.to_operand(path, arm, freezes))
            case Captured(name=name) | BoundMethod(method=str(name)):
                raise UnsupportedError(f"the use of `{name}`, which is not built-in data, as a value")
            case RunningTotal(name):
                raise UnsupportedError(f"`{name}`, which is from an earlier iteration")
        raise UnsupportedError("the use of a function or an iterator as a value")

    def _distribute(self, state: State, phi: Phi, convert: Callable[[State, Symbol], Operand]) -> Operand:
        arms = []
        for condition, arm in zip(self.split_condition(state, phi.condition), (phi.if_true, phi.if_false)):
            arms.append(convert(path := state.fork(condition), arm))
            state.frozen |= path.frozen
        return self.emit(ir.select, (phi.condition, *arms), state.condition)

    def to_bool(self, state: State, symbol: Symbol) -> Operand:
        """Return `bool(symbol)`."""
        if isinstance(symbol, Phi):
            self._booleans.add(result := self._distribute(state, symbol, self.to_bool))
            return result
        return symbol if symbol in self._booleans else self.apply(state, bool, symbol)

    def split_condition(self, state: State, test: Operand) -> tuple[Operand, Operand]:
        """Return the conditions of the rows in `state` for which `test` is true, and false."""
        taken = self.emit(ir.conjoin, (state.condition, test), ALWAYS)
        not_taken = self.emit(ir.conjoin_negated, (state.condition, test), ALWAYS)
        self._branches |= {taken: (not_taken, state.condition), not_taken: (taken, state.condition)}
        return taken, not_taken

    def join_states(self, first: State | None, second: State) -> State:
        """Return the state after the paths `first` and `second` meet."""
        if first is None:
            return second
        sibling, condition = self._branches.get(first.condition, (None, ALWAYS))
        if sibling is not second.condition:
            condition = self.emit(ir.disjoin, (first.condition, second.condition), ALWAYS)

        def join(left: Symbol, right: Symbol) -> Symbol:
            return left if left is right else Phi(first.condition, left, right)

        names, objects = first.variables | second.variables, first.heap.keys() & second.heap.keys()
        return State(
            condition,
            list(map(join, first.stack, second.stack, strict=True)),
            {name: join(first.variables.get(name, NULL), second.variables.get(name, NULL)) for name in names},
            first.heap | second.heap | {each: join(first.heap[each], second.heap[each]) for each in objects},
            first.frozen | second.frozen,
        )

    def create_mutable(self, state: State, value: Operand) -> Mutable:
        """Return a handle through which `value`, which has no other alias, may be modified."""
        state.heap[mutable := Mutable()] = value
        return mutable

    def mutate(self, state: State, target: Symbol, operation: Operation, *arguments: Symbol) -> None:
        """Replace the contents of `target` with `operation(target, *arguments)`."""
        result = self.apply(state, operation, target, *arguments)
        self._check_mutation(state, target, Mutable)
        if target.serial_number < self._scopes[-1].first_serial_number and len(self._scopes) > 1:
            raise UnsupportedError("the modification of a dict in a loop")
        state.heap[target] = result

    def _check_mutation(self, state: State, target: Symbol, expected_type: type[LocalObject]) -> None:
        if type(target) is not expected_type:
            raise UnsupportedError("the modification of an object that the function did not create")
        if target in state.frozen or target.serial_number < self._generator_serial_number:
            raise UnsupportedError("the modification of an object that is in use elsewhere")

    def append(self, state: State, target: Symbol, value: Symbol, is_spread: bool = False) -> None:
        """Record `target.append(value)`, or `target.extend(value)` if `is_spread`."""
        if not is_spread:
            entries = [ListEntry(state.condition, self.to_operand(state, value))]
        elif isinstance(items := self.get_items(state, value), list):
            entries = [ListEntry(state.condition, self.to_operand(state, item)) for item in items]
        else:
            entries = [ListEntry(state.condition, items, is_spread=True)]
        self._check_mutation(state, target, LocalList)
        self._get_local_part(target).entries += entries

    def _get_local_part(self, target: LocalList) -> LocalList:
        scope = self._scopes[-1]
        if target.serial_number > scope.first_serial_number:
            return target
        return scope.appended.setdefault(target, LocalList(ALWAYS))

    def _read_list(self, state: State, source: LocalList) -> list[Operand] | None:
        if any(source in scope.appended for scope in self._scopes):
            raise UnsupportedError("the use of a list in the loop that builds it")
        state.frozen.add(source)
        return source.static_items

    def get_iterator(self, state: State, iterable: Symbol) -> LocalIterator | PendingGenerator:
        """Return `iter(iterable)`."""
        if isinstance(iterable, LocalIterator | PendingGenerator):
            return iterable
        items = self.get_items(state, iterable)
        return LocalIterator(LocalTuple(tuple(items)) if isinstance(items, list) else items)

    def get_items(self, state: State, iterable: Symbol) -> list[Symbol] | Operand:
        """Consume `iterable`. Return its items if they are known individually, or else a list operand."""
        if isinstance(iterable, LocalIterator | PendingGenerator):
            if iterable in state.frozen or iterable.serial_number < self._scopes[-1].first_serial_number:
                raise UnsupportedError("an iterator that is consumed more than once")
            state.frozen.add(iterable)
        match iterable:
            case LocalIterator(source):
                return self.get_items(state, source)
            case PendingGenerator():
                outer, self._generator_serial_number = self._generator_serial_number, create_serial_number()
                outputs = self._run_generator(iterable, state)
                self._generator_serial_number = outer
                return self.get_items(state, outputs)
            case LocalTuple(items):
                return list(items)
            case LocalList():
                static_items = self._read_list(state, iterable)
                return self.to_operand(state, iterable) if static_items is None else list(static_items)
        result = self.apply(state, list, iterable)
        if isinstance(result, Constant) and len(result.value) <= _MAX_UNROLLED_ITEMS:
            return list(map(Constant, result.value))
        return result

    def to_list(self, state: State, iterable: Symbol, is_final: bool = False) -> Operand:
        """Consume `iterable` and return a list of its items. `is_final` means that no other code follows."""
        if is_final and isinstance(iterable, PendingGenerator) and iterable not in state.frozen:
            iterable = self._run_generator(iterable, state)  # Nothing can observe when it modifies an object.
        items = self.get_items(state, iterable)
        return self.apply(state, ir.build_list, *items) if isinstance(items, list) else items

    def unpack(
        self, state: State, iterable: Symbol, before_count: int, after_count: int | None
    ) -> list[Symbol]:
        """Return the values to unpack. Without a starred target, `after_count` is None."""
        items: Any = self.get_items(state, iterable)
        if isinstance(items, list):
            if after_count is None and len(items) == before_count:
                return items
            items = self.apply(state, ir.build_list, *items)
        comparison = operator.eq if after_count is None else operator.ge
        expected_length = Constant(before_count + (after_count or 0))
        self.apply(
            state, ir.require, self.apply(state, comparison, self.apply(state, len, items), expected_length)
        )
        indices = [*range(before_count), *range(-(after_count or 0), 0)]
        values = [self.apply(state, operator.getitem, items, Constant(index)) for index in indices]
        if after_count is not None:
            bounds = Constant(before_count), Constant(-after_count or None)
            values.insert(before_count, self.apply(state, ir.get_slice, items, *bounds))
        return values

    @contextmanager
    def enter_loop(self, state: State, items: Operand) -> Iterator[Variable]:
        """Emit a `Loop` over `items` whose body is the statements emitted meanwhile. Yield its item."""
        self._scopes.append(scope := _LoopScope())
        yield (item := Variable())
        if not state.frozen.isdisjoint(scope.appended):
            raise UnsupportedError("the use of a list in the loop that builds it")
        results = [(Variable(), self.to_operand(State(ALWAYS), part)) for part in scope.appended.values()]
        self._scopes.pop()
        loop = Loop(item, items, state.condition, tuple(scope.statements), tuple(results))
        self._scopes[-1].statements.append(loop)
        for target, (result, _) in zip(scope.appended, results):
            self._get_local_part(target).entries.append(ListEntry(state.condition, result, is_spread=True))
