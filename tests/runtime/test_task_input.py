"""How a task fetches the blocks of its inputs."""

import random
from types import SimpleNamespace

import pyarrow as pa
import pytest

from raymr.data import columns
from raymr.protocol import BlockSlice, JobOptions
from raymr.runtime.task_context import TaskContext, WorkerEnvironment


@pytest.mark.parametrize("block_count", [0, 1, 40])
@pytest.mark.parametrize("max_mapped_bytes", [1, 5000, 10**6])
def test_input_is_fetched_in_bounded_groups_and_yielded_in_order(block_count, max_mapped_bytes):
    rng, parts, expected, calls = random.Random(block_count), [], [], []
    for _ in range(block_count):
        values = [rng.randrange(10**6) for _ in range(100)]
        block, (start, stop) = columns.serialize_array(pa.array(values)), sorted(rng.sample(range(101), 2))
        parts.append(BlockSlice(block, block.size, start, stop, producer=0))
        expected += values[start:stop]

    def fetch_blocks(requested):
        calls.append([part.block_size for part in requested])
        return [part.handle for part in requested]

    spec = SimpleNamespace(inputs=[parts], options=JobOptions(), max_mapped_bytes=max_mapped_bytes)
    task = TaskContext(spec, WorkerEnvironment(fetch_blocks, download=None))
    assert not task.has_input
    chunks = list(task.fetch_input(0, size=2000))
    assert [value for chunk in chunks for value in chunk.to_pylist()] == expected
    assert task.has_input
    assert task.rows_in == len(expected)
    assert all(sum(sizes[:-1]) < max_mapped_bytes for sizes in calls)
    assert all(sum(sizes) >= max_mapped_bytes for sizes in calls[:-1])
    assert all(chunk.nbytes < 2000 + 800 for chunk in chunks)  # the last slice has up to 800 bytes
