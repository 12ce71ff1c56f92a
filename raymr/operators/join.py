"""Hash joins: build a table from the smaller side, and probe it with the other.

After a shuffle, a task's build side almost always fits in one table. Otherwise the probe side is read once
per table, so neither side has to fit in memory. A side that is small overall is broadcast instead: every task
of the large side builds a table from all of it, and the large side is not shuffled.
"""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from itertools import chain, pairwise
from typing import Any

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from raymr.data import buffers, codec, columns, keys, tables, type_promotion
from raymr.data.batch import ArrowBatch, Batch
from raymr.data.buffers import Indices
from raymr.data.column_names import name_right_columns
from raymr.kernels.take import take_rows
from raymr.operators.fields import BatchColumns
from raymr.operators.pipeline import Batches
from raymr.runtime.join_types import LEFT, RIGHT, JoinType, is_filtering, is_replicable, keeps_unmatched
from raymr.runtime.observations import JoinColumns, JoinKeyType
from raymr.runtime.task_context import TaskContext
from raymr.shuffle.matches import BuildTable

_OUTPUT_BYTES = 8 << 20
_PROBE_BYTES = 4 << 20
_LOOKUP_BYTES = 1 << 20
_NO_ROWS = codec.make_tuples([pa.nulls(0), pa.nulls(0)])

type _KeyType = tuple[tuple[int, ...], str, str]


@dataclass(frozen=True)
class HashJoin:
    observation_id: str
    how: JoinType
    on: tuple[tuple[str, ...], tuple[str, ...]] | None
    """The key columns of each side, or None for pairs."""
    suffix: str
    schemas: tuple[pa.Schema | None, ...]
    """The planned schema of each side, if it is known."""

    @property
    def name(self) -> str:
        return f"join({self.how})"

    def run(
        self,
        build_side: int,
        build_tables: Iterator[BuildTable],
        read_probe_side: Callable[[BuildTable], Iterator[pa.Array]],
        task: TaskContext,
    ) -> Batches:
        """Join `build_tables` with the other side.

        Each call of `read_probe_side` restarts that side, in chunks that depend only on the first table.
        """
        probe_side = 1 - build_side
        probe_masks: dict[int, NDArray[np.bool_]] = {}
        first_table = next(build_tables, None) or BuildTable(_NO_ROWS)
        for table, next_table in pairwise(chain([first_table], build_tables, [None])):
            assert table is not None
            build_mask = np.zeros(len(table.rows), bool)
            for index, chunk in enumerate(read_probe_side(first_table)):
                matches = table.probe(chunk.field(0), self._find_null_keys(chunk.field(0)))
                if not is_filtering(self.how):
                    row_bytes = sum(
                        columns.estimate_size(rows) // max(1, len(rows)) for rows in (table.rows, chunk)
                    )
                    for build_indices, probe_indices in matches.iter_pairs(
                        max(1, _OUTPUT_BYTES // max(1, row_bytes))
                    ):
                        sides = {
                            build_side: _take_matches(build_side, table.rows, build_indices),
                            probe_side: _take_matches(probe_side, chunk, probe_indices),
                        }
                        yield self._make_records(sides, task)
                if not is_replicable(self.how, build_side):
                    build_mask |= matches.get_build_mask()
                if not is_replicable(self.how, probe_side):
                    probe_masks[index] = matches.get_probe_mask() | probe_masks.get(index, False)
                    if next_table is None:
                        yield self._make_one_sided_records(probe_side, chunk, probe_masks.pop(index), task)
            if not is_replicable(self.how, build_side):
                yield self._make_one_sided_records(build_side, table.rows, build_mask, task)

    def _find_null_keys(self, key: pa.Array) -> list[NDArray[np.bool_]]:
        """Return a mask of the nulls in each column of `key` that has any."""
        fields = key.flatten() if self.on and codec.is_tuple(key.type) else [key]
        return [buffers.to_mask(field.is_null()) for field in fields if field.null_count]

    def _make_one_sided_records(
        self, side: int, keyed: pa.Array, is_matched: NDArray[np.bool_], task: TaskContext
    ) -> Batch:
        indices = np.flatnonzero(is_matched if self.how == "semi" else ~is_matched)
        return self._make_records({side: take_rows(keyed, indices)}, task)

    def _make_records(self, sides: dict[int, pa.Array], task: TaskContext) -> Batch:
        """Return the output records for aligned keyed rows of one side or both."""
        keyed = sides[min(sides)]
        row_count = len(keyed)
        if self.on is None:
            if is_filtering(self.how):
                return ArrowBatch(keyed)
            values = [
                sides[side].field(1) if side in sides else pa.nulls(row_count) for side in (LEFT, RIGHT)
            ]
            return ArrowBatch(codec.make_tuples([keyed.field(0), codec.make_tuples(values)]))
        if not row_count and not codec.is_tuple(keyed.field(0).type):
            return ArrowBatch(pa.nulls(0))
        output = self._get_columns(LEFT, sides.get(LEFT), row_count, task)
        right = self._get_columns(RIGHT, sides.get(RIGHT), row_count, task)
        for name, right_name, key in zip(*self.on, keyed.field(0).flatten()):
            if keeps_unmatched(self.how, RIGHT):  # keys come from either side, and must have one type
                for column in (output.get(name, key), right.get(right_name, key)):
                    key = type_promotion.promote_array(key, column.type)
            if name in output or not is_filtering(self.how):  # a nested key becomes a column
                output[name] = key
        if not is_filtering(self.how):
            names = name_right_columns(output, right, self.on[RIGHT], self.suffix)
            output |= {new_name: right[name] for name, new_name in names.items()}
        return ArrowBatch(pa.StructArray.from_arrays(list(output.values()), list(output)))

    def _get_columns(
        self, side: int, keyed: pa.Array | None, row_count: int, task: TaskContext
    ) -> dict[str, pa.Array]:
        """Return every column that `side` has anywhere in the job, with nulls where `keyed` lacks it."""
        schema = self.schemas[side]
        column_types = {} if schema is None else dict(zip(schema.names, schema.types))
        observed = [
            each
            for each in (*task.spec.observations, *task.observations)
            if isinstance(each, JoinColumns)
            and (each.observation_id, each.side) == (self.observation_id, side)
        ]
        # An empty batch may have the columns of rows that were filtered out of its task.
        for each in [each for each in observed if each.has_rows] or observed:
            for field in each.row_type:
                if column_types.get(field.name, pa.null() if schema is None else None) == pa.null():
                    column_types[field.name] = field.type
        present = {}
        if keyed is not None and keyed.field(1).type != pa.null():
            rows = tables.to_rows(keyed.field(1))
            present = dict(zip(rows.type.names, rows.flatten()))
        return {
            name: present[name] if name in present else pa.nulls(row_count, data_type)
            for name, data_type in column_types.items()
        }


def _take_matches(side: int, keyed: pa.Array, indices: Indices | slice) -> pa.Array:
    """Return the rows at `indices`. The keys of matching rows are taken from the left side only."""
    if side == RIGHT:
        keyed = codec.make_tuples([pa.nulls(len(keyed)), keyed.field(1)])
    return keyed[indices] if isinstance(indices, slice) else take_rows(keyed, indices)


@dataclass(frozen=True)
class JoinKeyExtractor:
    """The key extractor of one side. The value of a row is its columns other than the keys."""

    join: HashJoin
    side: int

    def __call__(self, batch: Batch, task: TaskContext) -> pa.Array:
        join = self.join
        batch_columns = BatchColumns(batch, task, f"{join.observation_id} {self.side}")
        if join.on is None:
            key, value = batch_columns.get_pairs("Join pairs, or name the columns to join on with on=.")
        else:
            key, rows = batch_columns.get_key(join.on[self.side]), batch_columns.rows
            if len(rows) or codec.is_row(batch_columns.records.type):
                task.add_observation(JoinColumns(join.observation_id, self.side, rows.type, len(rows) > 0))
            values = {
                name: each
                for name, each in zip(rows.type.names, rows.flatten())
                if name not in join.on[self.side]
            }
            value = tables.make_rows(values, len(rows)) if values else pa.nulls(len(rows))
        for key_type in _list_key_types(key, ()):
            task.add_observation(JoinKeyType(join.observation_id, self.side, *key_type))
        is_value_unused = self.side == RIGHT and is_filtering(join.how)
        return codec.make_tuples([key, pa.nulls(len(key)) if is_value_unused else value])


def _list_key_types(key: pa.Array, path: tuple[int, ...]) -> Iterator[_KeyType]:
    if key.null_count == len(key):
        return
    if codec.is_tuple(key.type):
        yield path, f"tuples of {key.type.num_fields}", "tuple"
        for index, field in enumerate(key.flatten()):
            yield from _list_key_types(field, (*path, index))
    elif type_class := keys.get_type_class(key.type):
        yield path, type_class, str(key.type).removeprefix("large_")
    else:
        yield from dict.fromkeys(
            each for value in codec.decode(key) for each in _list_value_types(value, path)
        )


def _list_value_types(key: Any, path: tuple[int, ...]) -> Iterator[_KeyType]:
    if isinstance(key, tuple):
        yield path, f"tuples of {len(key)}", "tuple"
        for index, field in enumerate(key):
            yield from _list_value_types(field, (*path, index))
    elif key is not None:
        yield path, keys.get_key_type_class(key), type(key).__name__


@dataclass(frozen=True)
class JoinColumnObserver:
    """Observes the columns of a probe side that has no planned schema, and passes its records on."""

    join: HashJoin
    side: int
    name = ""

    def apply(self, batches: Batches, task: TaskContext) -> Batches:
        key_extractor = JoinKeyExtractor(self.join, self.side)
        for batch in batches:
            batch = ArrowBatch(batch.to_array())
            key_extractor(batch, task)
            yield batch


@dataclass(frozen=True)
class ShuffledJoin:
    """The source operator that joins a bucket range of both sides."""

    join: HashJoin
    partitioned_sides: tuple[int, ...] = ()
    """The sides whose blocks hold plain records from a cache, rather than keyed rows."""

    def read(self, task: TaskContext) -> Batches:
        build_side = min((RIGHT, LEFT), key=task.count_input_rows)
        memory = task.options.buffer_bytes

        def read_probe_side(first_table: BuildTable) -> Iterator[pa.Array]:
            keyed = self._fetch_side(1 - build_side, min(memory // 2, _PROBE_BYTES), task)
            chunks = _coalesce_probe_rows(keyed, first_table, memory // 2)
            return task.track_progress(chunks, side=1 - build_side)

        build_rows = columns.coalesce_arrays(self._fetch_side(build_side, memory, task), memory)
        return self.join.run(build_side, map(BuildTable, build_rows), read_probe_side, task)

    def _fetch_side(self, side: int, size: int, task: TaskContext) -> Iterator[pa.Array]:
        arrays = task.fetch_input(side, size)
        if side not in self.partitioned_sides:
            return arrays
        key_extractor = JoinKeyExtractor(self.join, side)
        return (key_extractor(ArrowBatch(records), task) for records in arrays)


@dataclass(frozen=True)
class BroadcastJoin:
    """The operator that joins a task's records with all of the build side."""

    join: HashJoin
    build_side: int
    input_index: int
    """The task input that holds the build side."""

    @property
    def name(self) -> str:
        return f"broadcast {self.join.name}"

    def apply(self, batches: Batches, task: TaskContext) -> Batches:
        table = self._load_table(task)
        key_extractor = JoinKeyExtractor(self.join, 1 - self.build_side)
        keyed = (key_extractor(batch, task) for batch in batches)
        chunks = _coalesce_probe_rows(keyed, table, task.options.buffer_bytes)
        yield from self.join.run(self.build_side, iter([table]), lambda _: chunks, task)

    def _load_table(self, task: TaskContext) -> BuildTable:
        """Return the table of this worker's previous task, unless the build side has been recomputed."""
        arrays = list(task.fetch_input(self.input_index))
        task.rows_in -= sum(map(len, arrays))
        cache_key = f"build table {self.input_index}"
        version = task.spec.stage, [each.producer for each in task.spec.inputs[self.input_index]]
        cached_version, table = task.worker.cache.get(cache_key, (None, None))
        if cached_version != version:
            table = BuildTable(columns.concat_arrays(arrays) if arrays else _NO_ROWS)
            task.worker.cache[cache_key] = version, table
        return table


def _coalesce_probe_rows(keyed: Iterator[pa.Array], table: BuildTable, memory: int) -> Iterator[pa.Array]:
    for chunk in columns.coalesce_arrays(keyed, min(memory, _LOOKUP_BYTES)):
        if table.can_look_up(chunk.field(0)):
            yield chunk
        else:
            yield from columns.coalesce_arrays(chain([chunk], keyed), min(memory, _get_probe_bytes(table)))


def _get_probe_bytes(table: BuildTable) -> int:
    """Return the probe chunk size for keys whose matching costs a pass over the build rows."""
    return max(_PROBE_BYTES, 4 * table.rows.nbytes)
