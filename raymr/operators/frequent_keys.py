"""Estimating a task's most frequent keys from a sample, so that the stats can name hot keys."""

from collections import Counter
from collections.abc import Hashable
from datetime import date
from typing import Any

import numpy as np
import pyarrow as pa

from raymr.data import buffers, codec, columns
from raymr.data.dictionary import decode_dictionary
from raymr.kernels.factorize import find_distinct

_SAMPLE_SIZE = 512
_SAMPLE_FRACTIONS = np.arange(_SAMPLE_SIZE) * 0.6180339887 % 1  # evenly spread, but not periodic
_MAX_BUFFERED_BYTES = 256 << 10
_REPORTED_KEY_COUNT = 24
_MAX_LABEL_LENGTH = 200


class FrequentKeys:
    """Adds the estimated row counts of the most frequent keys to `counts`."""

    def __init__(self, counts: Counter[Hashable]) -> None:
        self._counts = counts
        self._samples: list[pa.Array] = []
        self._weights: list[float] = []
        self._buffered_bytes = 0

    def add_keys(self, keys: pa.Array) -> None:
        """Buffer a sample of `keys`."""
        sample = keys
        if len(keys) > _SAMPLE_SIZE:
            sample = buffers.take_rows(keys, (_SAMPLE_FRACTIONS * len(keys)).astype(np.intp))
        if len(sample := decode_dictionary(sample)):
            self._samples.append(sample)
            self._weights.append(len(keys) / len(sample))
            self._buffered_bytes += sample.get_total_buffer_size() + len(sample)
        if self._buffered_bytes > _MAX_BUFFERED_BYTES:
            self.flush()

    def flush(self) -> None:
        """Add the buffered samples to the counts."""
        if self._samples:
            distinct, codes = find_distinct(columns.concat_arrays(self._samples))
            row_counts = np.bincount(codes, np.repeat(self._weights, list(map(len, self._samples))))
            top = np.argsort(-row_counts, kind="stable")[:_REPORTED_KEY_COUNT]
            for key, count in zip(codec.decode(buffers.take_rows(distinct, top)), row_counts[top].tolist()):
                self._counts[_to_label(key)] += count
        self._samples, self._weights, self._buffered_bytes = [], [], 0


def _to_label(key: Any) -> Any:
    """Return `key` if it is small and of a built-in type, which the master can load; else a short string."""
    if isinstance(key, tuple):
        return tuple(map(_to_label, key))
    if type(key) in (str, bytes):
        return key[:_MAX_LABEL_LENGTH]
    is_primitive = key is None or (type(key) in (bool, int, float, date) and key == key)
    return key if is_primitive else repr(key)[:_MAX_LABEL_LENGTH]
