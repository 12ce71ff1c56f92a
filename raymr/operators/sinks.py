"""Sinks that involve no keys, and the buffer and block sizes that all sinks use."""

from dataclasses import dataclass

from raymr.data import columns
from raymr.io.commit.staging import StagedOutput
from raymr.operators.pipeline import Batches
from raymr.runtime.task_context import TaskContext
from raymr.shuffle import writer

# If a shuffle fits in the object store, it is fastest to sort moderately large buffers, each into
# one block. Ray restores a spilled block whole, so in a shuffle that spills each block must hold few buckets:
# the buffers are then as large as memory allows, and are divided into small blocks.
_BUFFER_BYTES = 20 << 20
_BLOCK_BYTES = 28 << 20
NARROW_BLOCK_BYTES = 4 << 20
_MIN_BLOCK_BYTES = 512 << 10


@dataclass(frozen=True)
class MaterializeSink:
    """Stores the records in order, for the result or for a later stage."""

    def consume(self, batches: Batches, task: TaskContext) -> writer.Blocks:
        block_bytes = get_block_bytes(task)
        for rows in columns.coalesce_small_arrays((batch.to_array() for batch in batches), block_bytes // 8):
            yield from writer.write_single_bucket(rows, block_bytes)


@dataclass(frozen=True)
class WriteSink:
    staged_output: StagedOutput

    def consume(self, batches: Batches, task: TaskContext) -> writer.Blocks:
        task.written = self.staged_output.write(f"{task.spec.job}-{task.spec.id}", batches, task.skip_record)
        yield from ()


@dataclass(frozen=True)
class DiscardSink:
    """Drops the records, which the pipeline has counted."""

    def consume(self, batches: Batches, task: TaskContext) -> writer.Blocks:
        for _ in batches:
            pass
        yield from ()


def get_buffer_bytes(task: TaskContext) -> int:
    """Return how many bytes of rows a map task sorts into buckets at a time."""
    return task.options.buffer_bytes if _will_spill(task) else min(_BUFFER_BYTES, task.options.buffer_bytes)


def get_block_bytes(task: TaskContext) -> int:
    """Return the target size of the task's output blocks."""
    memory = task.options.buffer_bytes
    block_bytes = _BLOCK_BYTES
    if _will_spill(task):
        # A reduce task reads a block or two of each buffer. They should all fit in the store.
        buffer_count = max(1, max(task.spec.size, task.bytes_out) // memory)
        budget = task.spec.store_budget_bytes // (3 * buffer_count)
        block_bytes = min(NARROW_BLOCK_BYTES, max(_MIN_BLOCK_BYTES, budget))
    return min(memory, max(block_bytes, task.spec.min_block_bytes))


def _will_spill(task: TaskContext) -> bool:
    return max(task.spec.size, task.bytes_out) > task.spec.store_budget_bytes
