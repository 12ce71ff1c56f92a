"""Kernels that reduce each list to one value: sums, extremes and searches."""

import operator
from dataclasses import replace
from typing import Any

import numpy as np

from raymr.vectorize import ir
from raymr.vectorize.ir import Constant, Method
from raymr.vectorize.merging import flatten_lists
from raymr.vectorize.operations.numbers import select_extreme, to_bools
from raymr.vectorize.operations.table import Call, Const, Rows, Value, apply_operation, register
from raymr.vectorize.vectors import (
    FlatListVector,
    Indices,
    ListVector,
    NumberVector,
    SequenceVector,
    Vector,
    accumulate_lengths,
)

_SEARCHES = (operator.contains, Method("count"), Method("index"))
_MIN_ROWS_PER_STEP = 64  # for a NumPy call per index to be faster than `sum` per list


@register((min, max), SequenceVector)
def _select_extreme_component(call: Call, sequences: SequenceVector) -> Value | None:
    return (
        select_extreme(call, *sequences.children) if sequences.children and sequences.valid is None else None
    )


def _sum_segments(values: Any, offsets: Indices) -> Indices:
    return np.diff(accumulate_lengths(values)[offsets])


@register((sum, min, max, any, all), (list, tuple))
def _reduce_numbers(call: Call, sequences: Vector) -> Vector | None:
    lists = flatten_lists(sequences, call.get_unguarded_rows())
    items = lists.items.resolve()
    if (
        not isinstance(items, NumberVector)
        or items.value_type not in (int, bool, float)
        or items.valid is not None
    ):
        return None
    if call.operation in (any, all):
        counts = _sum_segments(items.values != 0, lists.offsets)
        return to_bools(counts > 0 if call.operation is any else counts == lists.lengths)
    if call.operation is sum and items.value_type is not float:
        fits = items.magnitude * items.length < 2**63
        return NumberVector(int, _sum_segments(items.values, lists.offsets)) if fits else None
    call.guard(is_empty := lists.lengths == 0)
    if call.operation is sum:
        return _sum_floats(lists, items)
    if items.value_type is float:  # with NaN, or zeros of both signs, the result depends on the order
        is_unordered = np.isnan(items.values) | ((items.values == 0) & np.signbit(items.values))
        call.guard(_sum_segments(is_unordered, lists.offsets) > 0)
    extremes = np.zeros(lists.length, items.values.dtype)
    extremes[~is_empty] = (np.minimum if call.operation is min else np.maximum).reduceat(
        items.values, lists.starts[~is_empty]
    )
    return NumberVector(items.value_type, extremes)


def _sum_floats(lists: FlatListVector, items: NumberVector) -> Vector | None:
    """Sum as Python does: in order, and then add the total of the rounding errors if that is finite."""
    max_length = int(lists.lengths.max())
    if (max_length - _MIN_ROWS_PER_STEP) * _MIN_ROWS_PER_STEP > items.length:
        return None
    order = np.argsort(-lists.lengths, kind="stable")  # the lists that have an index are then a prefix
    starts, row_counts = lists.starts.take(order), lists.length - np.bincount(lists.lengths).cumsum()
    totals, errors = np.zeros((2, lists.length))
    for index, row_count in enumerate(row_counts[:-1].tolist()):
        previous, terms = totals[:row_count], items.values.take(starts[:row_count] + index)
        total = previous + terms
        is_smaller = np.abs(terms) <= np.abs(previous)
        errors[:row_count] += np.where(is_smaller, previous - total + terms, terms - total + previous)
        previous[:] = total
    sums = np.empty(lists.length)
    sums[order] = np.where(np.isfinite(errors), totals + errors, totals)
    return NumberVector(float, sums)


@register(ir.add_in_order, int, ListVector)
def _add_integers_in_order(call: Call, initial: NumberVector, terms: ListVector) -> Value | None:
    if terms.items.resolve().value_type is float:
        return None
    total = _reduce_numbers(replace(call, operation=sum), terms)
    return total and call.apply(operator.add, initial, total)


@register(_SEARCHES, (ListVector, SequenceVector), Const((str, int)))
@register(_SEARCHES, (ListVector, SequenceVector), (str, int, float))
def _search_items(call: Call, sequences: Vector, value: Any) -> Vector | None:
    if isinstance(value, NumberVector) and value.value_type is float:
        call.guard(np.isnan(value.values))  # a NaN is found only by identity
    lists = flatten_lists(sequences, call.get_unguarded_rows())
    item_rows = Rows(lists.items.length, call.rows.cache)
    operand = value.take(lists.item_rows) if isinstance(value, Vector) else Constant(value)
    is_equal = item_rows.to_mask(apply_operation(operator.eq, (lists.items, operand), item_rows, None))
    if item_rows.rejected is not None:
        return None
    match_offsets = accumulate_lengths(is_equal)[lists.offsets]
    counts = np.diff(match_offsets)
    if call.operation is operator.contains:
        return to_bools(counts > 0)
    if call.member_name == "count":
        return NumberVector(int, counts)
    call.guard(counts == 0)
    return NumberVector(int, np.append(np.flatnonzero(is_equal), 0).take(match_offsets[:-1]) - lists.starts)
