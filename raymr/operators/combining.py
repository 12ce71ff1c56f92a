"""Partial aggregation: whether a map task combines its rows before the shuffle, and how many at a time.

A sample estimates how often keys repeat. If they would rarely repeat within the task's memory, its rows pass
through. Otherwise aggregators and `distinct` update one hash table until it is full, and a combiner function
is called on buffers that are as small as the number of keys allows.
"""

import functools
import math
from collections import deque
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import chain
from typing import Protocol, runtime_checkable

import numpy as np
import pyarrow as pa

from raymr.data import columns
from raymr.data.buffers import Indices
from raymr.kernels.factorize import factorize
from raymr.kernels.take import take_decoded_rows
from raymr.operators.frequent_keys import FrequentKeys
from raymr.operators.sinks import get_buffer_bytes
from raymr.runtime.task_context import TaskContext

_TABLE_INPUT_BYTES = 512 << 10
_MIN_BUFFER_BYTES = 2 << 20
_SAMPLED_BYTES = 8 << 20
_SAMPLING_RATE = 1 / 16
_SMALL_ROW_COUNT = 32768
_BUFFER_TO_OUTPUT_RATIO = 32
_MAX_OUTPUT_FRACTION = 0.6  # combining is not worthwhile if more of the rows remain
_PASS_THROUGH_BUFFER_COUNT = 8  # before the input is sampled again


class Combiner(Protocol):
    """A `BufferCombiner` or a `TableCombiner`."""

    def to_partial_states(self, keyed: pa.Array, task: TaskContext) -> pa.Array:
        """Return raw rows in the form that combined rows have, without grouping them."""


class BufferCombiner(Combiner, Protocol):
    def combine(self, keyed: pa.Array, task: TaskContext, raw: bool) -> pa.Array:
        """Return fewer rows that reduce to the same result as `keyed`."""


@runtime_checkable
class TableCombiner(Combiner, Protocol):
    def create_table(self, task: TaskContext, raw: bool) -> CombiningTable: ...


class CombiningTable(Protocol):
    row_count: int
    """The number of rows that have been added."""

    @property
    def is_full(self) -> bool: ...

    def add_rows(self, keyed: pa.Array) -> None:
        """Combine the rows of `keyed`, which must not be empty, with the earlier ones."""

    def finish(self) -> pa.Array:
        """Return one keyed row for each key."""


class InputBuffer:
    """A task's keyed rows, which are read a given number of bytes at a time."""

    def __init__(self, keyed: Iterator[pa.Array], task: TaskContext) -> None:
        self.frequent_keys = FrequentKeys(task.frequent_keys)
        self.row_count = 0
        """The number of rows that have been read."""
        self._keyed = keyed
        self._peeked: deque[pa.Array] = deque()
        self._max_bytes = task.options.buffer_bytes

    def peek(self, min_bytes: int) -> list[pa.Array]:
        """Return the next arrays, which total about `min_bytes`, without consuming them."""
        size = sum(map(columns.estimate_size, self._peeked))
        while size < min(min_bytes, self._max_bytes) and (rows := next(self._keyed, None)) is not None:
            self._peeked.append(rows)
            size += columns.estimate_size(rows)
        return list(self._peeked)

    def read(self, min_bytes: int) -> pa.Array | None:
        """Return about `min_bytes` of rows, or None at the end of the input."""
        min_bytes = min(min_bytes, self._max_bytes)
        peeked = (self._peeked.popleft() for _ in range(len(self._peeked)))
        arrays = next(columns.coalesce(chain(peeked, self._keyed), min_bytes, columns.estimate_size), [])
        if len(arrays) > 1 and columns.estimate_size(arrays[-1]) >= min_bytes:  # it need not be copied
            self._peeked.appendleft(arrays.pop())
        rows = columns.concat_arrays(arrays) if arrays else None
        if rows is not None:
            self.frequent_keys.add_keys(rows.field(0))
            self.row_count += len(rows)
        return rows


@dataclass(frozen=True)
class PartialAggregation:
    combiner: BufferCombiner | TableCombiner
    raw: bool = True
    """False if the rows have already been combined once."""
    persistent: bool = False
    """Whether to combine even if few rows are eliminated."""

    def apply(self, source: InputBuffer, task: TaskContext) -> Iterator[pa.Array]:
        """Yield the rows of `source` as partial states, combined where that is worthwhile."""
        while source.peek(_SAMPLED_BYTES):
            if buffer_bytes := _SAMPLED_BYTES if self.persistent else _choose_buffer_bytes(source, task):
                if isinstance(self.combiner, TableCombiner):
                    yield from self._aggregate(self.combiner, source, task)
                else:
                    yield from self._combine(self.combiner, source, buffer_bytes, task)
            for _ in range(_PASS_THROUGH_BUFFER_COUNT):
                if (rows := source.read(get_buffer_bytes(task))) is None:
                    return
                yield self._pass_through(rows, task)

    def _aggregate(
        self, combiner: TableCombiner, source: InputBuffer, task: TaskContext
    ) -> Iterator[pa.Array]:
        """Fill hash tables, until one that is full has eliminated too few rows."""
        table = combiner.create_table(task, self.raw)
        while (rows := source.read(_TABLE_INPUT_BYTES)) is not None:
            if not len(rows):  # it still carries the column types
                yield self._pass_through(rows, task)
                continue
            table.add_rows(rows)
            if table.is_full:
                row_count, states = table.row_count, table.finish()
                table = combiner.create_table(task, self.raw)
                yield states
                if self._is_ineffective(row_count, len(states)):
                    return
                del states
        if table.row_count:
            states = table.finish()
            del table
            yield states

    def _combine(
        self, combiner: BufferCombiner, source: InputBuffer, buffer_bytes: int, task: TaskContext
    ) -> Iterator[pa.Array]:
        """Combine each buffer, and then the results, until a large buffer has eliminated too few rows."""
        results: list[pa.Array] = []
        result_bytes = 0

        def merge_results() -> list[pa.Array]:
            if len(results) < 2:
                return results
            return [combiner.combine(columns.concat_arrays(results), task, raw=False)]

        while (rows := source.read(buffer_bytes)) is not None:
            if not len(rows):
                yield self._pass_through(rows, task)
                continue
            combined = combiner.combine(rows, task, self.raw)
            combined_bytes = columns.estimate_size(combined)
            results += filter(len, [combined])
            result_bytes += combined_bytes
            if buffer_bytes >= _SAMPLED_BYTES and self._is_ineffective(len(rows), len(combined)):
                break
            buffer_bytes = max(_MIN_BUFFER_BYTES, _BUFFER_TO_OUTPUT_RATIO * combined_bytes)
            if result_bytes > task.options.buffer_bytes / 2:
                results = merge_results()
                result_bytes = sum(map(columns.estimate_size, results))
                if result_bytes > task.options.buffer_bytes / 4:
                    result_bytes = 0
                    yield results.pop()
        # Keys that rarely repeat within a large buffer would not repeat between a few buffers either.
        yield from merge_results() if rows is None or len(rows) < _SMALL_ROW_COUNT else results

    def _is_ineffective(self, input_rows: int, output_rows: int) -> bool:
        return output_rows > _MAX_OUTPUT_FRACTION * input_rows and not self.persistent

    def _pass_through(self, rows: pa.Array, task: TaskContext) -> pa.Array:
        return self.combiner.to_partial_states(rows, task) if self.raw else rows


def _choose_buffer_bytes(source: InputBuffer, task: TaskContext) -> int:
    """Return the bytes to combine at a time, or 0 if no buffer that the task can fill would shrink enough."""
    arrays = source.peek(_SAMPLED_BYTES)
    peeked_rows = sum(map(len, arrays))
    if peeked_rows <= _SMALL_ROW_COUNT:  # combining these costs hardly more than estimating
        return _SAMPLED_BYTES
    row_bytes = sum(map(columns.estimate_size, arrays)) / peeked_rows
    remaining_rows = (source.row_count + peeked_rows) / max(task.progress, 1e-9) - source.row_count
    row_count = max(peeked_rows, min(remaining_rows, task.options.buffer_bytes / row_bytes))
    key_count = _estimate_key_count(_sample_keys(arrays), row_count)
    if key_count > _MAX_OUTPUT_FRACTION * row_count:
        return 0
    return max(_MIN_BUFFER_BYTES, round(_BUFFER_TO_OUTPUT_RATIO * key_count * row_bytes))


def _sample_keys(arrays: list[pa.Array]) -> pa.Array:
    offsets = np.cumsum([0, *map(len, arrays)])
    indices = _get_sample_indices(int(offsets[-1]).bit_length())
    indices_by_array = np.split(indices, indices.searchsorted(offsets[1:]))
    return columns.concat_arrays(
        [
            take_decoded_rows(rows.field(0), each - start)
            for rows, each, start in zip(arrays, indices_by_array, offsets)
        ]
    )


def _estimate_key_count(sample: pa.Array, row_count: float) -> float:
    """Return the expected number of distinct keys in `row_count` rows, using Chao's estimator on `sample`."""
    frequencies = np.bincount(factorize(sample).codes)
    singletons, doubletons = np.bincount(frequencies, minlength=3)[1:3].tolist()
    unseen = max(1, singletons**2 / (2 * doubletons + 2))
    return len(frequencies) + unseen * -math.expm1(-(row_count / len(sample) - 1) * singletons / unseen)


@functools.cache
def _get_sample_indices(bit_length: int) -> Indices:
    """Return ascending random indices up to about `2**bit_length`."""
    return (
        np.random.default_rng(0).geometric(_SAMPLING_RATE, int(_SAMPLING_RATE * 2**bit_length)).cumsum() - 1
    )
