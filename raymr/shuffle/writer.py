"""The map side of a shuffle: partitioning rows into buckets and serializing them as blocks."""

from collections.abc import Iterator

import numpy as np
import pyarrow as pa

from raymr.data import columns
from raymr.data.buffers import Indices
from raymr.kernels import hashing
from raymr.kernels.partition import partition_array
from raymr.protocol import ShuffleBlock

Blocks = Iterator[tuple[ShuffleBlock, pa.Buffer]]


def compute_hash_buckets(keys: pa.Array, bucket_count: int) -> Indices:
    """Return each key's bucket. Buckets ascend with the hash, so any partitioning gives one overall order."""
    hashes = hashing.hash_keys(keys)
    hashes >>= np.uint64(32)
    hashes *= np.uint64(bucket_count)
    hashes >>= np.uint64(32)
    return hashes.view(np.intp)


def write_by_bucket(rows: pa.Array, buckets: Indices, block_bytes: int) -> Blocks:
    """Serialize `rows` in order of `buckets`. Rows of one bucket keep their order."""
    bucket_count = int(buckets.max(initial=-1)) + 1
    rows, offsets = partition_array(rows, buckets.astype(np.intp, copy=False), bucket_count)
    return write_blocks(rows, offsets, block_bytes)


def write_single_bucket(rows: pa.Array, block_bytes: int) -> Blocks:
    """Serialize `rows` as bucket 0."""
    return write_blocks(rows, np.array([0, len(rows)]), block_bytes)


def write_blocks(rows: pa.Array, offsets: Indices, block_bytes: int) -> Blocks:
    """Serialize `rows`, of which bucket `i` is `rows[offsets[i]:offsets[i + 1]]`."""
    for block_rows, _, first_bucket, block_offsets in columns.split_runs(rows, offsets, block_bytes):
        data = columns.serialize_array(block_rows)
        yield ShuffleBlock(data.size, first_bucket, block_offsets.astype(np.int32)), data
