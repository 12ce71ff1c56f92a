"""Factorization: assigning each distinct key a consecutive code, in order of first appearance."""

from typing import NamedTuple

import numpy as np
import pyarrow as pa

from raymr.data.buffers import Indices
from raymr.kernels.intrinsics import Int64Array
from raymr.kernels.jit import kernel
from raymr.kernels.key_table import KeyTable
from raymr.kernels.take import take_rows


class DistinctKeys(NamedTuple):
    keys: pa.Array
    """The first occurrence of each key."""
    codes: Indices
    """For each row, the index of its key."""


class Factorization(NamedTuple):
    codes: Indices
    """For each row, an integer below `size` that it shares with the rows that have an equal key."""
    size: int
    first_rows: Indices
    """For each code, the first row that has it."""


def factorize(keys: pa.Array) -> Factorization:
    """Return the code of each row of `keys`, without gathering the distinct keys."""
    codes, first_rows = KeyTable(keys).insert(keys)
    return Factorization(codes, len(first_rows), first_rows)


def find_distinct(keys: pa.Array) -> DistinctKeys:
    """Return the distinct values of `keys`, and the code of each row."""
    codes, size, first_rows = factorize(keys)
    return DistinctKeys(keys if size == len(keys) else take_rows(keys, first_rows), codes)


def find_first_rows(codes: Indices, code_count: int) -> Indices:
    """Return the first row that has each code below `code_count`, or `len(codes)` if none has."""
    rows = np.full(code_count, len(codes), np.intp)
    _find_first_rows(codes, rows)
    return rows


@kernel
def _find_first_rows(codes: Int64Array, rows: Int64Array) -> None:
    missing_count = rows.size
    for row in range(codes.size):
        code = np.uint64(codes[row])
        if rows[code] > row:
            rows[code] = row
            missing_count -= 1
            if missing_count == 0:
                break
