"""The table from an operation and its argument types to a kernel, and dispatch through it.

A kernel computes all rows at once, and calls `Call.guard` for those on which Python might differ. These rows,
and all rows if no kernel matches, are computed by calling the operation on Python values. If that raises, the
row is rejected: the original function will run on its record.
"""

import sys
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from functools import cache
from itertools import compress, islice, repeat, starmap
from operator import is_
from typing import Any

import numpy as np
import pyarrow as pa

from raymr.vectorize.builtin_data import get_data_types
from raymr.vectorize.conversion import from_values, repeat_value
from raymr.vectorize.ir import Attribute, Constant, Method, Operation
from raymr.vectorize.merging import choose, scatter
from raymr.vectorize.vectors import (
    MAX_BYTES,
    Indices,
    ListVector,
    Mask,
    NumberVector,
    SequenceVector,
    StringVector,
    Vector,
    check_size,
)

Value = Vector | Constant
Kernel = Callable[..., Value | None]
"""Takes a `Call` and the operands. Returns None to decline."""

_MAX_CHUNK_LENGTH = 1024
_SAMPLE_LENGTH = 32
_FAILED = object()


@dataclass(frozen=True)
class Const:
    """In a signature, a constant of one of `types`, which the kernel receives as a Python value."""

    types: Any


ANY = object()
"""In a signature, any operand, which the kernel receives as it is, nulls included."""


class _DeclinedError(Exception):
    """A kernel's signature matches an operand's type, but not its value."""


_TABLE: dict[Operation, list[tuple[Kernel, tuple[Any, ...]]]] = defaultdict(list)
_UNBOUNDED_OPERATIONS: set[Operation] = set()


def register(operations: Operation | tuple[Operation, ...], *signature: Any) -> Callable[[Kernel], Kernel]:
    """Return a decorator that adds a kernel for `operations` to the table. Earlier entries take precedence.

    Each item of `signature` is `ANY`, a `Const`, or a tuple or single one of Python types and `Vector`
    classes. The kernel then receives a resolved vector, whose null rows are guarded. `...` repeats the
    previous item. The operation `Attribute`, the class, stands for all attributes.
    """

    def add_entry(kernel: Kernel) -> Kernel:
        for operation in operations if isinstance(operations, tuple) else (operations,):
            _TABLE[operation].append((kernel, signature))
        return kernel

    return add_entry


def register_without_kernel(*operations: Operation) -> None:
    """Accept `operations`, which have no side effects on built-in data. They are called on each value."""
    for operation in operations:
        _TABLE.setdefault(operation, [])


def register_unbounded(*operations: Operation) -> None:
    """Declare that `operations` may take arbitrarily long, so they must not run on unused values."""
    _UNBOUNDED_OPERATIONS.update(operations)


def is_unbounded(operation: Operation) -> bool:
    """Return whether `operation` was passed to `register_unbounded`."""
    return operation in _UNBOUNDED_OPERATIONS


def is_supported(operation: Operation) -> bool:
    """Return whether `operation` is in the table."""
    return operation in _TABLE


@dataclass
class Rows:
    """The rows of a batch, or the iterations of a loop."""

    length: int
    cache: dict[Any, Any]
    """What kernels derive from a program's constants. It outlives the batch."""
    rejected: Mask | None = None

    def reject(self, indices: Indices) -> None:
        """Mark the rows at `indices` for the interpreter."""
        if len(indices):
            self.rejected = np.zeros(self.length, bool) if self.rejected is None else self.rejected
            self.rejected[indices] = True

    def exclude_rejected(self, mask: Mask | None) -> Mask | None:
        """Return `mask` without the rejected rows. None stands for all rows."""
        if self.rejected is None:
            return mask
        return ~self.rejected if mask is None else mask & ~self.rejected

    def to_vector(self, value: Value) -> Vector:
        """Return `value`, repeated for each row if it is a constant."""
        return repeat_value(value.value, self.length) if isinstance(value, Constant) else value

    def to_mask(self, value: Value | None) -> Mask:
        """Return the values of a vector of bools. None, the result for no rows, is false everywhere."""
        vector = self.to_vector(value or Constant(False)).resolve()
        assert isinstance(vector, NumberVector) and vector.value_type is bool
        return vector.values


@dataclass
class Call:
    """One application of an operation, to the rows where `active` is true, or to all if it is None."""

    operation: Operation
    rows: Rows
    active: Mask | None
    guarded: list[Mask] = field(default_factory=list)

    @property
    def member_name(self) -> str:
        """The name of the method or attribute that is the operation."""
        assert isinstance(self.operation, Method | Attribute)
        return self.operation.name

    def get_unguarded_rows(self) -> Mask:
        """Return the active rows that are not guarded so far."""
        mask = np.ones(self.rows.length, bool) if self.active is None else self.active
        return mask & ~np.logical_or.reduce(self.guarded) if self.guarded else mask

    def guard(self, mask: Mask) -> None:
        """Discard the kernel's result where `mask` is true."""
        if mask.any():
            self.guarded.append(mask)

    def apply(self, operation: Operation, *operands: Value | None) -> Value | None:
        """Return the result of another operation on the same rows."""
        return apply_operation(operation, operands, self.rows, self.get_unguarded_rows())

    def choose(self, mask: Mask, if_true: Value, if_false: Value) -> Vector:
        """Return `if_true` where `mask` is true, and `if_false` in the other active rows."""
        live = self.rows.exclude_rejected(self.get_unguarded_rows() if self.guarded else self.active)
        masks = (mask, ~mask) if live is None else (mask & live, ~mask & live)
        return choose(masks[0], self.rows.to_vector(if_true), masks[1], self.rows.to_vector(if_false))


def apply_operation(
    operation: Operation, operands: Sequence[Value | None], rows: Rows, active: Mask | None
) -> Value | None:
    """Return `operation(*operands)` for the `active` rows, or None if no row has a result."""
    active = rows.exclude_rejected(active)
    values = [operand for operand in operands if operand is not None]
    if len(values) < len(operands) or not (rows.length if active is None else active.any()):
        return None
    if gathered := _apply_to_dictionary(operation, values, rows, active):
        return gathered
    for kernel, signature in _find_entries(operation, values):
        call = Call(operation, rows, active)
        # A string constant may hold a lone surrogate, which Arrow cannot encode.
        with suppress(_DeclinedError, pa.ArrowException, UnicodeEncodeError):
            if (result := kernel(call, *map(_prepare_argument, repeat(call), signature, values))) is not None:
                return _recompute_guarded_rows(call, values, result) if call.guarded else result
    indices = np.arange(rows.length) if active is None else np.flatnonzero(active)
    indices, computed = _call_per_value(operation, values, indices, rows)
    if not len(indices):
        return None
    return computed if len(indices) == rows.length else scatter(rows.length, [(indices, computed)])


def _apply_to_dictionary(
    operation: Operation, operands: Sequence[Value], rows: Rows, active: Mask | None
) -> Vector | None:
    """Apply `operation` once per distinct string, if that is its only vector and no string is rejected."""
    vectors = [operand for operand in operands if isinstance(operand, Vector)]
    if len(vectors) != 1 or not (split := vectors[0].split_dictionary()):
        return None
    entries, indices = split
    entry_rows = Rows(entries.length, rows.cache)
    replaced = [entries if isinstance(operand, Vector) else operand for operand in operands]
    active_entries = None
    if is_unbounded(operation):
        active_entries = np.bincount(indices if active is None else indices[active], None, entries.length) > 0
    result = apply_operation(operation, replaced, entry_rows, active_entries)
    if not isinstance(result, Vector) or entry_rows.rejected is not None:
        return None
    result = result.resolve()
    return result.take(indices) if isinstance(result, NumberVector | StringVector) else None


def _find_entries(
    operation: Operation, operands: Sequence[Value]
) -> Iterator[tuple[Kernel, tuple[Any, ...]]]:
    """Yield each kernel that accepts `operands`, with its signature. Operands are resolved only if needed."""
    for kernel, signature in _expand_entries(operation, len(operands)):
        for expected, operand in zip(signature, operands):
            if expected is ANY:
                continue
            if isinstance(operand, Constant):
                if type(operand.value) not in (expected.types if type(expected) is Const else expected):
                    break
            elif type(expected) is Const or (
                (vector := operand.resolve()).value_type not in expected
                and expected.isdisjoint(type(vector).__mro__)
            ):
                break
        else:
            yield kernel, signature


@cache
def _expand_entries(operation: Operation, operand_count: int) -> list[tuple[Kernel, tuple[Any, ...]]]:
    """Return the entries for `operand_count` operands, with each group of types in a signature as a set."""

    def normalize(expected: Any) -> Any:
        if isinstance(expected, Const):
            return Const(normalize(expected.types))
        return (
            expected
            if expected is ANY
            else frozenset(expected if isinstance(expected, tuple) else [expected])
        )

    entries = []
    for kernel, signature in (*_TABLE.get(operation, ()), *_TABLE.get(type(operation), ())):
        if signature[-1:] == (...,):
            signature = signature[:-2] + signature[-2:-1] * (operand_count - len(signature) + 2)
        if len(signature) == operand_count:
            entries.append((kernel, tuple(map(normalize, signature))))
    return entries


def _prepare_argument(call: Call, expected: Any, operand: Any) -> Any:
    if expected is ANY:
        return operand
    if type(expected) is Const:
        return operand.value
    vector = call.rows.to_vector(operand).resolve()
    if isinstance(operand, Constant) and vector.value_type is object:  # such as an int over 64 bits
        raise _DeclinedError
    if vector.valid is not None:
        call.guard(~vector.valid)
    return vector


def _recompute_guarded_rows(call: Call, operands: Sequence[Value], result: Value) -> Value | None:
    rows, guarded = call.rows, np.logical_or.reduce(call.guarded)
    live = rows.exclude_rejected(call.active)
    live = np.ones(rows.length, bool) if live is None else live
    if not (guarded := guarded & live).any():
        return result
    vectors = [operand.resolve() for operand in operands if isinstance(operand, Vector)]
    indices = np.flatnonzero(guarded)
    if len(vectors) == 1 and vectors[0].valid is not None and not vectors[0].valid[indices].any():
        # All guarded rows have the same operands, so one call suffices.
        try:
            value = call.operation(*(each.value if isinstance(each, Constant) else None for each in operands))
        except Exception:
            rows.reject(indices)
            return result
        return choose(guarded, rows.to_vector(Constant(value)), live & ~guarded, rows.to_vector(result))
    indices, computed = _call_per_value(call.operation, operands, indices, rows)
    if not len(indices):
        return result
    others = np.flatnonzero(live & ~guarded)
    return scatter(rows.length, [(others, rows.to_vector(result).take(others)), (indices, computed)])


def _call_per_value(
    operation: Operation, operands: Sequence[Value], indices: Indices, rows: Rows
) -> tuple[Indices, Vector]:
    """Call `operation` for the rows at `indices`, and reject those that fail. Return the others' results."""
    columns: list[Iterable[Any]] = []
    is_failed = np.zeros(len(indices), bool)
    for operand in operands:
        if isinstance(operand, Constant):
            columns.append(repeat(operand.value))
            continue
        is_data = _is_builtin_data(vector := operand.resolve())
        if not is_data and not any(map(get_data_types, operand.take(indices[:_SAMPLE_LENGTH]).to_list())):
            rows.reject(indices)  # the interpreter will decode these rows
            return indices[:0], from_values([])
        columns.append(values := operand.take(indices).to_list())
        if not (is_data or get_data_types(values)):
            # A container counts as data only without NaN, and one NaN must not disqualify the whole list.
            is_failed |= np.array([not get_data_types(value) for value in values])
        if isinstance(operation, Method) and len(columns) == 1 and isinstance(vector, StringVector):
            operation = getattr(str, operation.name, operation)  # saves a Python call, and also rejects None
    if is_failed.any():
        rows.reject(indices[is_failed])
        indices, columns = indices[~is_failed], [compress(column, ~is_failed) for column in columns]
    calls = map(operation, *columns) if columns else starmap(operation, repeat(()))
    results = _collect_results(calls, len(indices))
    if (is_failed := np.frombuffer(bytes(map(is_, results, repeat(_FAILED))), bool)).any():
        rows.reject(indices[is_failed])
        indices, results = indices[~is_failed], list(compress(results, ~is_failed))
    return indices, from_values(results)


def _is_builtin_data(vector: Vector, is_item: bool = False) -> bool:
    """Return whether the representation of `vector` shows that `get_data_types` accepts all its values."""
    match vector.resolve():
        case NumberVector() as numbers:
            return not (is_item and numbers.value_type is float and np.isnan(numbers.values).any())
        case SequenceVector() as sequences:
            return all(_is_builtin_data(child, is_item=True) for child in sequences.children)
        case ListVector() as lists:
            return _is_builtin_data(lists.items, is_item=True)
        case other:
            return isinstance(other, StringVector)


def _collect_results(calls: Iterator[Any], count: int) -> list[Any]:
    """Return `count` results of `calls`, with `_FAILED` for each exception, and check their total size."""
    results: list[Any] = []
    size = 0
    while (start := len(results)) < count:
        stop = min(16 * start + 1, start + _MAX_CHUNK_LENGTH, count)
        while len(results) < stop:
            try:
                results += islice(calls, stop - len(results))
            except Exception:
                results.append(_FAILED)
        size += sys.getsizeof(results[-1]) * (stop - start)
        check_size(size * count / stop, 4 * MAX_BYTES)
    return results
