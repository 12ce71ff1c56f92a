"""Array types and machine operations for kernels.

`compiler.py` replaces each undecorated function with an LLVM instruction that has the same result.
"""

import numpy as np
from numpy.typing import NDArray

from raymr.kernels.jit import inline

ByteArray = NDArray[np.uint8]
Int32Array = NDArray[np.int32]
Int64Array = NDArray[np.int64]
UInt64Array = NDArray[np.uint64]
Float64Array = NDArray[np.float64]
BoolArray = NDArray[np.bool_]

COPY_PADDING = 16

# Element `n` keeps the first `n` of 16 bytes, in the low word and in the high word.
_LOW_MASKS = np.array([(1 << 8 * min(length, 8)) - 1 for length in range(17)], np.uint64)
_HIGH_MASKS = np.array([(1 << 8 * length) - 1 >> 64 for length in range(17)], np.uint64)


def load_word(data: ByteArray, offset: int) -> np.uint64:
    """Return the little-endian word at `data[offset : offset + 8]`, which need not be aligned."""
    return data[offset : offset + 8].view(np.uint64)[0]


def store_word(data: ByteArray, offset: int, word: np.uint64) -> None:
    """Write `word` to `data[offset : offset + 8]`, which need not be aligned."""
    data[offset : offset + 8].view(np.uint64)[0] = word


def swap_bytes(word: np.uint64) -> np.uint64:
    """Return `word` with its bytes reversed."""
    return np.array([word]).byteswap()[0]


def count_trailing_zeros(word: np.uint64) -> int:
    """Return the index of the lowest set bit of `word`, which must not be 0."""
    return (int(word) & -int(word)).bit_length() - 1


def prefetch(array: NDArray[np.generic], index: int) -> None:
    """Start loading `array[index]` into the CPU cache. `index` may be out of bounds."""


@inline
def load_prefix(data: ByteArray, offset: int, length: int) -> np.uint64:
    """Return the first `length` bytes at `offset`, at most 8, as a zero-padded little-endian word."""
    if offset + 8 <= data.size:
        return load_word(data, offset) & _LOW_MASKS[np.uint64(min(max(length, 0), 8))]
    word = np.uint64(0)
    length = min(length, 8)
    while length > 0:
        length -= 1
        word = word << np.uint64(8) | np.uint64(data[offset + length])
    return word


@inline
def load_double_prefix(data: ByteArray, offset: int, length: int) -> tuple[np.uint64, np.uint64]:
    """Return the first `length` bytes at `offset`, at most 16, as two zero-padded little-endian words."""
    if offset + 16 <= data.size:
        index = np.uint64(min(length, 16))
        return load_word(data, offset) & _LOW_MASKS[index], load_word(data, offset + 8) & _HIGH_MASKS[index]
    return load_prefix(data, offset, length), load_prefix(data, offset + 8, length - 8)


@inline
def copy_bytes(data: ByteArray, source: int, length: int, output: ByteArray, target: int) -> None:
    """Copy `length` bytes from `data[source]` to `output[target]`, and up to `COPY_PADDING` bytes more."""
    end = source + length
    while source + COPY_PADDING <= data.size:
        store_word(output, target, load_word(data, source))
        store_word(output, target + 8, load_word(data, source + 8))
        source += COPY_PADDING
        target += COPY_PADDING
        if source >= end:
            return
    while source < end:
        output[target] = data[source]
        source += 1
        target += 1
