"""The build side of a hash join."""

from contextlib import suppress
from functools import cached_property

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from raymr.data import codec, columns, keys, type_promotion
from raymr.errors import RecordError
from raymr.kernels.factorize import factorize
from raymr.kernels.hash_join import BuildCodes, Matches
from raymr.kernels.key_table import KeyTable


class BuildTable:
    """Keyed `rows` in memory. Their hash table is built by the first probe, and serves all later ones."""

    def __init__(self, rows: pa.Array) -> None:
        self.rows = rows
        self._keys = rows.field(0)
        self._table = KeyTable(self._keys)

    def can_look_up(self, probe_keys: pa.Array) -> bool:
        """Return whether `probe` can use the hash table. If not, each call rehashes the build side."""
        return self._table.can_find(probe_keys)

    def probe(self, probe_keys: pa.Array, exclusion_masks: list[NDArray[np.bool_]]) -> Matches:
        """Return the rows that match `probe_keys`. A key flagged in any of `exclusion_masks` matches none."""
        if self.can_look_up(probe_keys):
            build = self._build_codes
            probe_codes = self._table.find(probe_keys)
        else:
            codes, _, first_rows = factorize(_concat_keys(self._keys, probe_keys))
            build = BuildCodes(codes[: len(self._keys)], int(first_rows.searchsorted(len(self._keys))))
            probe_codes = codes[len(self._keys) :]
            np.putmask(probe_codes, probe_codes >= build.key_count, -1)
        for mask in exclusion_masks:
            np.putmask(probe_codes, mask, -1)
        return Matches(build, probe_codes)

    @cached_property
    def _build_codes(self) -> BuildCodes:
        table = KeyTable(self._keys)  # a cached instance must stay valid if a task is interrupted here
        codes, _ = table.insert(self._keys)
        self._table = table
        return BuildCodes(codes, len(table))


def _concat_keys(first: pa.Array, second: pa.Array) -> pa.Array:
    """Concatenate two key arrays, in an Arrow type that represents both exactly if there is one."""
    if first.type != second.type:
        are_tuples = all(codec.is_tuple(side.type) and not side.null_count for side in (first, second))
        if are_tuples and first.type.num_fields == second.type.num_fields:
            return codec.make_tuples(list(map(_concat_keys, first.flatten(), second.flatten())))
        if (type_class := keys.get_type_class(first.type)) and type_class == keys.get_type_class(second.type):
            with suppress(RecordError):
                return type_promotion.concat_promoted([first, second], "key")
    return columns.concat_arrays([first, second])
