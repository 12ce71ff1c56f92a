"""The running task: the services that operators use, and the metrics that they report."""

import itertools
import threading
from collections import Counter
from collections.abc import Callable, Hashable, Iterable, Iterator, MutableSequence, Sequence
from contextlib import ExitStack
from dataclasses import dataclass, field
from functools import cached_property
from operator import attrgetter, length_hint
from typing import Any

import numpy as np
import pyarrow as pa
import xxhash

from raymr.data import columns
from raymr.data.batch import Batch, Origin
from raymr.errors import InputError
from raymr.io.reader import Split
from raymr.protocol import BlockSlice, SkippedRecord, TaskSpec
from raymr.runtime.broadcast import Broadcast, create_foreign_broadcast_error
from raymr.runtime.environment import JobSettings, NodeSettings
from raymr.runtime.functions import SerializedFunction
from raymr.runtime.task_local import TaskLocal
from raymr.runtime.user_code import LoadedStage, UserCodeState
from raymr.serialization import pickling

current_task: TaskLocal[TaskContext] = TaskLocal("raymr_task")

_END: Any = object()
_INPUT_CHUNK_BYTES = 64 << 20


class LostInput(BaseException):
    """A block could not be fetched. It is not an `Exception`, so that handlers in user code ignore it."""

    def __init__(self, producer: int) -> None:
        self.producer = producer


@dataclass
class WorkerEnvironment:
    """The services of the process that runs a job's tasks, and the state that the tasks share."""

    fetch: Callable[[Sequence[BlockSlice]], Sequence[pa.Buffer]]
    """Returns the whole block of each slice."""
    download: Callable[[Any], Sequence[Any]]
    """Returns the parts that the driver uploaded as a payload."""
    node: NodeSettings = field(default_factory=NodeSettings)
    cache: dict[str, Any] = field(default_factory=dict)
    """What earlier tasks have loaded. It is discarded with `user_code`."""
    crash_marker: MutableSequence[int] = field(default_factory=lambda: [0])
    """Holds the number of the record being mapped, or 0. In a worker it survives a crash."""
    user_code: UserCodeState | None = None
    requires_reset: bool = False
    """Set by a task to have `user_code` discarded before the next attempt."""

    def acquire_user_code(self, spec: TaskSpec) -> UserCodeState:
        """Return the state for the attempt `spec`. State that a discarded attempt has used is replaced."""
        task_key = spec.stage, spec.index
        attempt_ids = self.user_code.attempt_ids if self.user_code else {}
        is_tainted = task_key in attempt_ids or not spec.discarded_attempts.isdisjoint(attempt_ids.values())
        if is_tainted or self.requires_reset:
            self.close()
        if self.user_code is None:
            settings = JobSettings(spec.environment, self.node)
            self.user_code = UserCodeState(settings, tracks_mutation=spec.options.skip_bad_records > 0)
        self.user_code.attempt_ids[task_key] = spec.id
        return self.user_code

    def close(self) -> None:
        """Discard everything that user code may have changed. The next task starts from the pickles."""
        user_code, self.user_code, self.requires_reset = self.user_code, None, False
        if user_code:
            loop_thread = self.cache.get("event loop")
            user_code.close(loop_thread.loop if loop_thread else None)
        self.cache.clear()


class Cursor:
    """The record or key that an operator is processing. It is computed on demand, so iteration is free."""

    def __init__(self, task: TaskContext, operator_name: str, noun: str = "record") -> None:
        self.operator_name = operator_name
        self.noun = noun
        self.origin: Origin | None = None
        self._task = task
        self._items: list[Any] = []
        self._remaining: Iterator[Any] = iter(())
        self._start_index = self._item_count = 0

    def track_items[T](self, items: list[T], origin: Origin | None = None) -> Iterator[T]:
        self._items, self._remaining, self.origin = items, iter(items), origin
        self._start_index, self._item_count = 0, len(items)
        self._task.progress_cursor = self._task.progress_cursor or self
        return self._remaining

    def track_batch(self, batch: Batch) -> Iterator[Iterator[Any]]:
        """Yield iterators over the records of `batch`, converting one slice at a time to Python objects."""
        start_index = 0
        for part in batch.iter_slices():
            records = self.track_items(part.to_records(), batch.origin)
            self._start_index, self._item_count = start_index, len(batch)
            start_index += len(part)
            yield records

    @property
    def index(self) -> int:
        return self._start_index + max(0, len(self._items) - length_hint(self._remaining) - 1)

    @property
    def current(self) -> list[Any]:
        """Return a list with the current record or key, or an empty list."""
        return self._items[self.index - self._start_index :][:1]

    @property
    def fraction(self) -> float:
        return self.index / max(1, self._item_count)

    @property
    def path(self) -> str | None:
        return self.origin.path if self.origin else None

    @property
    def offset(self) -> int | None:
        return self.origin.get_offset(self.index) if self.origin else None

    def __enter__(self) -> Cursor:
        self._outer, self._task.cursor = self._task.cursor, self
        return self

    def __exit__(self, error: type[BaseException] | None, *_: object) -> None:
        if error is None:  # otherwise it stays current, for the error context
            self._task.cursor = self._outer

    def track_output[T](self, output: Iterator[T]) -> Iterator[T]:
        """Yield from `output`, with this cursor current while each item is computed."""
        while True:
            with self:
                item = next(output, _END)
            if item is _END:
                return
            yield item


class TaskContext:
    def __init__(self, spec: TaskSpec, worker: WorkerEnvironment) -> None:
        self.spec = spec
        self.options = spec.options
        self.worker = worker
        self.cursor: Cursor | None = None
        self.counters: Counter[str] = Counter()
        self.counter_lock = threading.Lock()
        self.frequent_keys: Counter[Hashable] = Counter()
        self.observations: dict[Hashable, None] = {}
        self.skipped: list[SkippedRecord] = []
        self.records_mapped = 0
        self.rows_in = self.bytes_in = self.rows_out = self.bytes_out = 0
        self.cleanup = ExitStack()
        """Closed when the attempt ends, whatever its outcome."""
        self.printed: list[str] = []
        self.written: Any = None
        self.describe_position: Callable[[str | None, int], str | None] = lambda path, offset: None
        """Maps a record's path and offset to text such as "line 12". It may reread the file."""
        self.function_stats: dict[str, tuple[str, str | None, int, int]] = {}
        """By function id: its name, why it is interpreted, and the counts of batches and fallback batches."""
        self._unfetched = set(range(len(spec.inputs)))
        self.progress_cursor: Cursor | None = None
        """The first cursor that started on the current part of the input."""
        self._completed_fraction = self._current_fraction = 0.0
        self._stream_ids = itertools.count()
        self._stream_id = next(self._stream_ids)

    def __copy__(self) -> TaskContext:
        """Return a context for one concurrent call. It shares the metrics, but has its own `rng` stream."""
        context = object.__new__(type(self))
        vars(context).update(vars(self), _stream_id=next(self._stream_ids))
        vars(context).pop("rng", None)
        return context

    @cached_property
    def user_code(self) -> UserCodeState:
        return self.worker.acquire_user_code(self.spec)

    @cached_property
    def stage(self) -> LoadedStage:
        spec, download = self.spec, self.worker.download
        return self.user_code.load_stage(spec.stage, lambda: download(spec.pipeline))

    @cached_property
    def rng(self) -> np.random.Generator:
        """Return the task's generator. The ids of functions are random, and fixed when a job is built."""
        spec = self.spec
        seed = repr([self.stage.function_ids or spec.job, spec.stage, spec.index, self._stream_id])
        return np.random.default_rng(xxhash.xxh3_128_intdigest(seed.encode()))

    def load_function(self, function: SerializedFunction) -> Any:
        """Return the job's copy of `function`. A class whose instances are callable is instantiated once."""
        with Cursor(self, function.name):
            return self.user_code.load_function(function, function.id in self.stage.conflicting_ids)

    def load_broadcast(self, handle: Broadcast[Any]) -> Any:
        """Return the job's copy of the value of `handle`."""
        cache = self.worker.cache
        if handle.id not in cache:
            if handle.parts is None and handle.id not in self.spec.broadcasts:
                raise create_foreign_broadcast_error()
            parts = handle.parts or self.worker.download(self.spec.broadcasts[handle.id])
            with self.user_code.scope.activate():  # the caller may be a thread that user code started
                cache[handle.id] = pickling.deserialize(parts)
        return cache[handle.id]

    def accept_record_retry(self, first_error: Exception) -> bool:
        """Return whether to keep the output of a record that raised `first_error` and then succeeded.

        If a function has mutable state, the failed call may have changed it. `first_error` is then raised,
        so that the task is retried with new state. Where that is no help, the record is to be skipped.
        """
        if not self.user_code.has_mutated_function(self.stage):
            return True
        is_retried = self.worker.node.node_id is not None and self.options.max_attempts != 1
        if is_retried and self.spec.attempt == 0:
            raise first_error
        return False

    def load_split(self) -> Split:
        return pickling.deserialize(self.worker.download(self.spec.split))

    def count_output(self, rows: int) -> None:
        self.rows_out += rows

    def add_observation(self, observation: Hashable) -> None:
        self.observations[observation] = None

    def skip_record(self, record: SkippedRecord) -> None:
        if len(self.skipped) >= self.options.skip_bad_records:
            budget = self.options.skip_bad_records
            advice = f"Raise skip_bad_records={budget}" if budget else "Pass skip_bad_records=N to run()"
            location = f"{record.path or 'The input'}, offset {record.offset}"
            if self.cursor:  # it may be at an earlier record, which the error context must not name
                self.cursor.track_items([])
            raise InputError(
                f"{location}: {record.error}\n  record: {record.record!r:.300}\n{advice} to skip it."
            )
        self.skipped.append(record)

    def count_input_rows(self, side: int) -> int:
        return sum(part.stop - part.start for part in self.spec.inputs[side])

    def fetch_input(self, side: int, size: int = _INPUT_CHUNK_BYTES) -> Iterator[pa.Array]:
        """Yield the rows of an input in order, in chunks of up to about `size` bytes.

        Each fetch is a round trip to the object store, so it gets as many blocks as may be mapped at once.
        """
        groups = list(
            columns.coalesce(self.spec.inputs[side], self.spec.max_mapped_bytes, attrgetter("block_size"))
        )
        for count, parts in enumerate(groups or [[]], 1):
            slices = self._fetch_slices(parts)
            if count >= len(groups):
                self._unfetched.discard(side)
            chunks = columns.coalesce(slices, min(size, self.options.buffer_bytes), attrgetter("nbytes"))
            for rows in map(columns.concat_arrays, chunks):
                self.rows_in += len(rows)
                self.bytes_in += rows.nbytes
                yield rows

    @property
    def has_input(self) -> bool:
        return not self._unfetched

    def _fetch_slices(self, parts: list[BlockSlice]) -> Iterator[pa.Array]:
        """Return an iterator that keeps no block mapped once it has yielded its rows."""
        blocks = list(reversed(self.worker.fetch(parts)))
        return (columns.deserialize_array(blocks.pop())[part.start : part.stop] for part in parts)

    def advance_progress(self, fraction: float) -> None:
        """Record that the previous part of the task is complete, and that the next `fraction` starts."""
        self._completed_fraction, self._current_fraction, self.progress_cursor = (
            self._completed_fraction + self._current_fraction,
            fraction,
            None,
        )

    def track_progress[T](
        self, parts: Iterable[T], rows: Callable[[Any], int] = len, side: int = 0
    ) -> Iterator[T]:
        """Yield the `parts` of an input, advancing the progress by the share of `rows` in each."""
        total = max(1, self.count_input_rows(side))
        for part in parts:
            self.advance_progress(rows(part) / total)
            yield part

    @property
    def progress(self) -> float:
        cursor = self.progress_cursor
        return min(
            1.0, self._completed_fraction + self._current_fraction * (cursor.fraction if cursor else 0)
        )
