"""Running aggregators over a shuffle. A row's value is a tuple with an input or a state per aggregator."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

import numpy as np
import pyarrow as pa

from raymr.data import buffers, codec, columns, dictionary, keys
from raymr.data.batch import ArrowBatch, Batch
from raymr.data.buffers import Indices
from raymr.kernels.factorize import find_distinct
from raymr.kernels.group_table import GroupTable
from raymr.operators.accumulators.base import Accumulator, GroupedValues
from raymr.operators.pipeline import Batches
from raymr.runtime.functions import SerializedFunction
from raymr.runtime.task_context import Cursor, TaskContext
from raymr.shuffle.reader import Groups

_NO_CODES = np.zeros(0, np.intp)
_MIN_INPUT_TO_STATE_RATIO = 16
_MIN_STATE_BYTES = 16
_MIN_MERGED_BYTES = 1 << 20


@dataclass(frozen=True)
class HashAggregate:
    """The reduction of `aggregate`, and of `reduce` with an aggregator."""

    name: str
    accumulators: SerializedFunction
    """A serialized list of `Accumulator`."""
    columns: tuple[str, ...] | None = None
    """The names of the keys and then of the results, if the output is rows. None if it is pairs."""
    distinct_indices: tuple[int, ...] = ()
    """The accumulators that count distinct values. They need two shuffles; see `expand_distinct_keys`."""
    is_built_in: bool = False
    is_distinct_phase: bool = False

    def create_table(self, task: TaskContext, raw: bool) -> AggregationTable:
        return AggregationTable(self, task, raw)

    def to_partial_states(self, keyed: pa.Array, task: TaskContext) -> pa.Array:
        """Convert each input row of `keyed` to a state of its own."""
        key, values = keyed.flatten()
        states = self.compute_states(GroupedValues(values, np.arange(len(key)), len(key)), task, raw=True)
        return codec.make_tuples([dictionary.decode_dictionary(key), states])

    def reduce(self, groups: Iterator[Groups], task: TaskContext, raw: bool) -> Batches:
        """Yield the result of each group. Its values are inputs if `raw`, else partial states."""
        pending_keys = pending_states = pa.nulls(0)  # of the previous batch, whose last group may continue
        for batch in task.track_progress(groups, lambda batch: len(batch.values)):
            key = batch.keys
            states = self.compute_states(GroupedValues(batch.values, batch.codes, len(key)), task, raw)
            if batch.continues_previous_group:
                halves = columns.concat_arrays([pending_states[-1:], states[:1]])
                merged = self.compute_states(GroupedValues(halves, np.zeros(2, np.intp), 1), task, raw=False)
                key = columns.concat_arrays([pending_keys[-1:], key[1:]])
                states = columns.concat_arrays([merged, states[1:]])
                pending_keys, pending_states = pending_keys[:-1], pending_states[:-1]
            if len(pending_keys):
                yield self._finish(pending_keys, pending_states, task)
            pending_keys, pending_states = key, states
        if len(pending_keys):
            yield self._finish(pending_keys, pending_states, task)
        else:
            yield from self._reduce_empty_input(task, raw)

    def compute_states(self, rows: GroupedValues, task: TaskContext, raw: bool) -> pa.Array:
        """Return a tuple of states for each group of `rows`, which are inputs if `raw`, else states."""
        accumulators: Sequence[Accumulator] = task.load_function(self.accumulators)
        is_second_phase = bool(self.distinct_indices) and not self.is_distinct_phase
        states = []
        with Cursor(task, self.name):
            for index, (accumulator, column) in enumerate(zip(accumulators, rows.values.flatten())):
                if self.is_distinct_phase and index in self.distinct_indices:
                    states.append(pa.nulls(rows.group_count))
                elif raw and (not is_second_phase or index in self.distinct_indices):
                    states.append(accumulator.add_batch(rows.with_values(column)))
                else:
                    states.append(accumulator.merge_batch(rows.with_values(column)))
        return codec.make_tuples(states)

    def to_distinct_phase(self) -> HashAggregate:
        """Return the reduction of the first of `CountDistinct`'s two shuffles."""
        return replace(self, name="distinct values", columns=None, is_distinct_phase=True)

    def _reduce_empty_input(self, task: TaskContext, raw: bool) -> Batches:
        """Yield no rows with the result's column types or, without `by`, the single row of results."""
        accumulators = task.load_function(self.accumulators)
        empty = None
        for keyed in task.fetch_input(0):  # it has no rows, but has their types
            key, values, *_ = keyed.flatten()
            states = self.compute_states(GroupedValues(values, _NO_CODES, 0), task, raw)
            empty = self._finish(key, states, task).to_array()
        if self.columns and len(self.columns) == len(accumulators):
            with Cursor(task, self.name):
                no_values = GroupedValues(pa.nulls(0), _NO_CODES, 1)
                states = codec.make_tuples([accumulator.add_batch(no_values) for accumulator in accumulators])
            row = self._finish(pa.nulls(1), states, task).to_array().flatten()
            if empty is not None:
                row = list(map(_cast_untyped_result, row, empty.flatten()))
            yield ArrowBatch(pa.StructArray.from_arrays(row, self.columns))
        elif empty is not None:
            yield ArrowBatch(empty)

    def _finish(self, key: pa.Array, states: pa.Array, task: TaskContext) -> Batch:
        state_columns = states.flatten()
        if self.is_distinct_phase:  # each distinct value moves from the key back to its accumulator's input
            key, *distinct_values = key.flatten()
            for index, values in zip(self.distinct_indices, distinct_values):
                state_columns[index] = values
            return ArrowBatch(codec.make_tuples([key, codec.make_tuples(state_columns)]))
        with Cursor(task, self.name):
            accumulators = task.load_function(self.accumulators)
            results = [each.finish_batch(column) for each, column in zip(accumulators, state_columns)]
        if self.columns is None:
            return ArrowBatch(codec.make_tuples([key, *results]))
        key_columns = key.flatten() if len(self.columns) > len(results) else []
        return ArrowBatch(pa.StructArray.from_arrays([*key_columns, *results], self.columns))


def _cast_untyped_result(result: pa.Array, typed: pa.Array) -> pa.Array:
    """Return the one-element `result` in the type of `typed`, if it is null or a built-in's empty list."""
    if result.null_count:
        return pa.nulls(1, typed.type)
    if result.type == pa.large_list(pa.null()) and pa.types.is_large_list(typed.type):
        return pa.LargeListArray.from_arrays(
            result.offsets, pa.nulls(len(result.values), typed.type.value_type)
        )
    return result


class AggregationTable:
    """A map task's partial aggregation. Each key is hashed once, into a table that outlives the batches.

    Updating the states takes time in proportion to their size, so the values are buffered until they are
    several times as large.
    """

    def __init__(self, aggregate: HashAggregate, task: TaskContext, raw: bool) -> None:
        self.row_count = 0
        self._aggregate, self._task, self._raw = aggregate, task, raw
        self._groups = GroupTable()
        self._values: list[pa.Array] = []
        self._codes: list[Indices] = []
        self._buffered_bytes = 0
        self._states: list[pa.Array] = []
        """The states of consecutive ranges of the input."""
        self._state_codes: list[Indices] = []
        self._state_bytes = self._last_state_bytes = self._merged_bytes = 0

    @property
    def is_full(self) -> bool:
        """Whether the keys exceed one buffer, or the states, which merging copies twice, half of one."""
        return max(self._groups.nbytes, 2 * self._state_bytes) > self._task.options.buffer_bytes

    def add_rows(self, keyed: pa.Array) -> None:
        """Aggregate the rows of `keyed`, which must not be empty."""
        key, values = keyed.flatten()
        self._codes.append(self._groups.insert(key))
        self._values.append(values)
        self.row_count += len(key)
        self._buffered_bytes += columns.estimate_size(values)
        is_buffer_full = self._buffered_bytes > self._task.options.buffer_bytes // 2
        min_bytes = _MIN_INPUT_TO_STATE_RATIO * max(
            self._last_state_bytes, _MIN_STATE_BYTES * len(self._groups)
        )
        if is_buffer_full or self._buffered_bytes >= min_bytes:
            self._update_states()
            if self._state_bytes > 2 * self._merged_bytes + (0 if is_buffer_full else _MIN_MERGED_BYTES):
                self._merge_states()

    def finish(self) -> pa.Array:
        """Return one keyed row of states for each group."""
        if self._values:
            self._update_states()
        self._merge_states()
        return codec.make_tuples([self._groups.get_keys(), *self._states])

    def _update_states(self) -> None:
        codes = np.concatenate(self._codes) if len(self._codes) > 1 else self._codes[0]
        if self._aggregate.is_built_in:
            self._state_codes.append(np.arange(len(self._groups)))
        else:  # a user's `merge` receives states only for groups that have rows in the range
            state_codes, codes = find_distinct(buffers.from_numpy(codes))
            self._state_codes.append(buffers.to_numpy(state_codes))
        rows = GroupedValues(columns.concat_arrays(self._values), codes, len(self._state_codes[-1]))
        self._values, self._codes, self._buffered_bytes = [], [], 0
        self._states.append(self._aggregate.compute_states(rows, self._task, self._raw))
        self._last_state_bytes = columns.estimate_size(self._states[-1])
        self._state_bytes += self._last_state_bytes

    def _merge_states(self) -> None:
        if len(self._states) > 1:
            codes = np.concatenate(self._state_codes)
            rows = GroupedValues(columns.concat_arrays(self._states), codes, len(self._groups))
            self._states, self._state_codes = [], [np.arange(len(self._groups))]
            self._states.append(self._aggregate.compute_states(rows, self._task, raw=False))
        self._state_bytes = self._merged_bytes = columns.estimate_size(self._states[0])


def expand_distinct_keys(keyed: pa.Array, distinct_indices: Sequence[int]) -> pa.Array:
    """Return the rows for the first of `CountDistinct`'s two shuffles, keyed by `(key, *counted values)`.

    Each counted column gets rows of its own, in which all other values are null and therefore skipped. The
    other aggregators get rows with no counted value in the key, so their inputs stay together and in order.
    """
    key, values, *order_columns = keyed.flatten()
    inputs = values.flatten()
    nulls = pa.nulls(len(key))

    def make_rows(counted_index: int | None, row_inputs: Sequence[pa.Array]) -> pa.Array:
        counted = [keys.validate_keys(inputs[i]) if i == counted_index else nulls for i in distinct_indices]
        return codec.make_tuples(
            [codec.make_tuples([key, *counted]), codec.make_tuples(row_inputs), *order_columns]
        )

    parts = [make_rows(index, [nulls] * len(inputs)) for index in distinct_indices]
    if len(inputs) > len(distinct_indices):
        parts.append(
            make_rows(None, [nulls if i in distinct_indices else each for i, each in enumerate(inputs)])
        )
    return columns.concat_arrays(parts) if len(key) else parts[-1]  # which has the other inputs' types
