"""The immutable messages that the driver, the scheduler and the workers exchange.

User code and records appear only as opaque payloads, so the master never deserializes them.

A plan is a DAG of *stages*. A stage is partitioned into *tasks*, and each execution of a task is an
*attempt*. An attempt writes *blocks*: rows sorted into numbered *buckets*. A later task reads a bucket range.
"""

import sys
from collections.abc import Hashable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, Literal, NamedTuple

import numpy as np
from numpy.typing import NDArray

from raymr.errors import Error

MAX_PRINTED_LINES = 200
"""The maximum number of lines printed by a job's functions that are forwarded to the driver."""

ALL_BUCKETS = range(sys.maxsize)


class ResultFileHandle(NamedTuple):
    """The handle of a result block that its worker appended to the driver's result file."""

    position: int


def is_stored(handle: Any) -> bool:
    """Return whether `handle` refers to a block on a node. An inline block's handle is its bytes."""
    return not isinstance(handle, (bytes, ResultFileHandle))


class Resources(NamedTuple):
    """The Ray resources that one worker reserves."""

    cpus: float = 1
    gpus: float = 0


@dataclass(frozen=True)
class Capacity:
    """The cluster size that a job is planned for."""

    workers: int
    nodes: int = 1
    store_bytes: int = 1 << 30


@dataclass(frozen=True)
class SplitSpec:
    """The input of one scan task: an uploaded split, its size in bytes, and its preferred nodes."""

    payload: Any
    size: int
    nodes: tuple[str, ...] = ()


@dataclass(frozen=True)
class StageInput:
    """The concatenated output of earlier `stages`. Any number of inputs may name the same stage.

    A stage's inputs that are not broadcast are co-partitioned: a task reads the same buckets of each.
    """

    stages: tuple[int, ...]
    is_broadcast: bool = False
    """Whether every task reads all of this input."""
    splittable_buckets: range = range(0)
    """The buckets whose rows may be divided between tasks, if every co-partitioned input is replicable."""
    is_replicable: bool = False
    """Whether several tasks may each read a whole bucket of this input while another input's is divided."""
    row_limit: int | None = None
    """If set, only this many leading rows are read, and `stages` run only until they have produced them.

    `stages` must write a single bucket.
    """
    salted_by: int | None = None
    """The stage that is read instead of `stages` if it has tasks, which it has only for skewed input."""
    mapped_by: tuple[int, ...] = ()
    """If `stages` are pre-shuffle merges: the stages whose blocks they merge."""
    combined: bool = False
    """Whether the map tasks combine each key's records."""
    skew_advice: str = ""
    """The advice to report for a hot key that was not divided between tasks."""
    reports_hot_keys: bool = True
    """False if the key is not the user's, as in a global aggregation."""


@dataclass(frozen=True)
class PartitioningSpec:
    """How a stage that reads blocks is partitioned into tasks. By default tasks get similar byte counts."""

    buckets: int
    """The bucket count of the inputs. With 1, blocks are read in stored order, whatever their buckets."""
    one_task_per_bucket: bool = False
    only_if_skewed: bool = False
    """Whether the stage has no tasks unless its input has a hot bucket."""
    runs_user_code: bool = True
    """Whether few rows may still be much work, so that they are distributed over all workers."""
    merge_task_count: int = 0
    """For a pre-shuffle merge: the task count. Each task gets the same number of buckets."""
    task_count: int | None = None
    """With one bucket: exactly this many tasks, in order, whose row counts differ by at most 1."""
    one_task_per_producer: bool = False
    """With one bucket: task `i` reads the output of the `i`-th task of the input's stages."""
    multiplies_inputs: bool = False
    """Whether a key's cost is the product of its row counts in the inputs, rather than their sum."""


@dataclass(frozen=True)
class SizeCondition:
    """The predicate `(output bytes of stages <= limit) == is_small`. The size is measured once per job."""

    stages: tuple[int, ...]
    limit: int
    is_small: bool


@dataclass(frozen=True)
class Stage:
    """A set of tasks that run one `pipeline`. It has `splits`, a `partitioning`, or a `cache_id`."""

    name: str
    pipeline: Any = None
    splits: tuple[SplitSpec, ...] = ()
    partitioning: PartitioningSpec | None = None
    inputs: tuple[StageInput, ...] = ()
    conditions: tuple[SizeCondition, ...] = ()
    """Evaluated in order. If one is false, the stage has no tasks and does not require its inputs."""
    resources: Resources = field(default_factory=Resources)
    first_part_id: int | None = None
    """A long stage is planned in parts so that merging can start early. This is the first part's id."""
    first_task_index: int = 0
    """The index of this part's first task."""
    cache_id: str | None = None
    """If set, the stage runs nothing: its output is the blocks that an earlier job cached under this id."""


@dataclass(frozen=True)
class CacheSpec:
    """A request to keep the output of `stages` under `id` when the job succeeds."""

    id: str
    stages: tuple[int, ...]


@dataclass(frozen=True)
class CacheInfo:
    """The description of a cache that a job has stored."""

    size: int
    row_count: int
    task_count: int
    digest: int
    """A digest of the blocks. It depends on their boundaries, so it is comparable between equal plans."""


@dataclass(frozen=True)
class JobOptions:
    """The run options that the scheduler and the tasks use."""

    workers: int | None = None
    memory: int = 512 << 20
    speculation: bool = True
    salt: Literal["auto", False] | int = "auto"
    precombine: bool = True
    max_attempts: int | None = None
    task_timeout: float | None = None
    skip_bad_records: int = 0
    checks_combiners: bool = False
    vectorize: bool = True

    @property
    def buffer_bytes(self) -> int:
        """Return one buffer's share of `memory`: sorting it takes two more copies, and the output one."""
        return max(1, self.memory // 4)


@dataclass(frozen=True)
class Plan:
    """A job that is ready to run. A stage's id is its index, and it refers only to smaller ids."""

    id: str
    stages: tuple[Stage, ...]
    outputs: tuple[tuple[int, ...], ...]
    """For each output, the stages whose concatenated output it is."""
    options: JobOptions
    capacity: Capacity
    broadcasts: Mapping[str, Any] = field(default_factory=dict)
    notices: Sequence[str] = ()
    caches: tuple[CacheSpec, ...] = ()
    result_file: Any = None
    """The address of the driver's result file. The driver sets it."""
    environment: bytes = field(default=b"", repr=False)
    """The driver's serialized process environment. The driver sets it. It may hold secrets."""
    logs_events: bool = False
    """Whether the scheduler records the job's event log. The driver sets it."""


@dataclass(frozen=True, slots=True)
class ShuffleBlock:
    """The metadata of a block. Bucket `first_bucket + i` has rows `offsets[i]` to `offsets[i + 1]`."""

    size: int
    first_bucket: int
    offsets: NDArray[np.int32]

    @property
    def rows(self) -> int:
        return int(self.offsets[-1])

    def estimate_bytes(self, rows: int) -> float:
        return self.size * rows / max(1, self.rows)

    @property
    def buckets(self) -> NDArray[np.intp]:
        return self.first_bucket + np.arange(len(self.offsets) - 1)


@dataclass(frozen=True)
class BlockSlice:
    """The rows `start` to `stop` of a block."""

    handle: Any
    """The location of the block's bytes. Only the block store that created it interprets it."""
    block_size: int
    start: int
    stop: int
    producer: int
    """The id of the attempt that wrote the block."""
    block: ShuffleBlock | None = None
    """Set only for pre-shuffle merge tasks, which need the bucket offsets."""


@dataclass(frozen=True)
class TaskSpec:
    """Everything that a worker needs to run one attempt."""

    id: int
    job: str
    stage: int
    index: int
    attempt: int
    options: JobOptions
    pipeline: Any
    broadcasts: Mapping[str, Any]
    split: Any
    size: int
    store_budget_bytes: int
    """The task's share of the object store. If its output is larger, the shuffle will probably spill."""
    max_mapped_bytes: int
    """The total size of the input blocks to fetch at once. Ray cannot spill a block while it is mapped."""
    lineage: int
    """A digest of `inputs`: of the producers' output, and of the range that this task reads."""
    inputs: Sequence[Sequence[BlockSlice]]
    salted: bool
    """Whether the input comes from a `StageInput.salted_by` stage."""
    observations: Sequence[Hashable]
    """The observations of the tasks that wrote `inputs`."""
    fatal_records: frozenset[int]
    """The numbers, within the task, of the records that crash the process."""
    result_file: Any = None
    environment: bytes = field(default=b"", repr=False)
    discarded_attempts: frozenset[int] = frozenset()
    """The ids of the job's attempts on this worker whose output is not used, or is being recomputed."""
    row_offsets: Sequence[int] = ()
    """For each input, the number of its rows that precede this task's slices."""
    min_block_bytes: int = 0
    """A lower bound on the target block size, which bounds the number of blocks that the master tracks."""


@dataclass(frozen=True)
class SkippedRecord:
    """A record that could not be parsed or mapped."""

    path: str | None
    offset: int | None
    record: object
    error: str


@dataclass(frozen=True)
class TaskResult:
    """The metadata of a finished attempt."""

    digest: int = 0
    """A digest of the blocks. A rerun with another digest invalidates all results computed from them."""
    blocks: Sequence[ShuffleBlock] = ()
    written: bytes | None = None
    rows_in: int = 0
    bytes_in: int = 0
    rows_out: int = 0
    counters: Mapping[str, float] = field(default_factory=dict)
    skipped: Sequence[bytes] = ()
    frequent_keys: Mapping[Hashable, float] = field(default_factory=dict)
    """The estimated row counts of the most frequent output keys."""
    observations: Sequence[Hashable] = ()
    """Facts about the records that are validated over the whole job, such as which columns exist."""
    function_stats: Mapping[str, tuple[str, str | None, int, int]] = field(default_factory=dict)
    """For each function id, the fields of a `FunctionStats`."""
    notices: Sequence[str] = ()
    """Messages for the user, which the scheduler adds to the job's notices."""
    resumed: bool = False
    """Whether the output was loaded from a checkpoint."""

    @property
    def bytes_out(self) -> int:
        return sum(block.size for block in self.blocks)


@dataclass(frozen=True)
class TaskFailure:
    """The reason why an attempt ended without a `TaskResult`."""

    kind: Literal["exception", "fatal", "lost input", "stopped"]
    error: Error | None = None
    producer: int | None = None
    """For lost input: the id of the attempt whose block could not be fetched."""
