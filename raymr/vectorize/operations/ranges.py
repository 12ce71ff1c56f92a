"""Python's indexing and slicing on ranges, which represent both strings and lists."""

from typing import Any

import numpy as np

from raymr.vectorize.ir import Constant
from raymr.vectorize.operations.table import Call, Value
from raymr.vectorize.vectors import Indices, NumberVector


def get_slice_ranges(
    call: Call, starts: Indices, ends: Indices, *bounds: Value
) -> tuple[Indices, Indices] | None:
    """Return the ranges that remain of `starts` to `ends` after slicing each by two `bounds`."""
    positions = []
    for bound, default in zip(bounds, (starts, ends)):
        if isinstance(bound, Constant) and bound.value is None:
            positions.append(default)
            continue
        vector = call.rows.to_vector(bound).resolve()
        if not isinstance(vector, NumberVector) or vector.value_type is not int or vector.valid is not None:
            return None
        index = vector.values.clip(-(2**62), 2**62)
        positions.append(
            np.where(index < 0, np.maximum(ends + index, starts), np.minimum(starts + index, ends))
        )
    return positions[0], np.maximum(*positions)


def get_item_positions(
    call: Call, starts: Indices, ends: Indices, indices: NumberVector
) -> tuple[Indices, Any]:
    """Return the position of each index in its range, and whether it is within it. The others are guarded."""
    if indices.values.strides == (0,):
        positions = (starts if indices.values[0] >= 0 else ends) + indices.values
    else:
        positions = np.where(indices.values < 0, ends, starts) + indices.values
    call.guard(is_outside := (positions < starts) | (positions >= ends))
    positions[is_outside] = 0
    return positions, ~is_outside
