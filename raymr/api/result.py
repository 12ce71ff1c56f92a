"""The result of a finished job."""

import gc
import os
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from itertools import chain
from typing import TYPE_CHECKING, Any, Self

import pyarrow as pa

from raymr.data import codec, columns, tables
from raymr.data.keys import canonicalize_nan
from raymr.errors import RecordError, UsageError
from raymr.execution.job_runner import RunOutcome
from raymr.io.commit.staging import CommittedOutput
from raymr.io.reader import Reader, Source
from raymr.io.stored import StoredRecords, StoredSource
from raymr.protocol import SkippedRecord
from raymr.report import preview
from raymr.report.formatting import format_count
from raymr.report.page import ReportPage
from raymr.report.plan_graph import PlanVertex
from raymr.stats import Stats

if TYPE_CHECKING:
    import pandas

_DECODE_BYTES = 1 << 20


class Result(Reader):
    """A snapshot of a job's records or output files, with the statistics of the run.

    It stays valid after Ray has shut down. `raymr.read(result)` starts another job from it.

    >>> result = raymr.from_items("ab").run(sequential=True)
    >>> len(result), list(result)
    (2, ['a', 'b'])
    """

    def __init__(
        self,
        product: StoredRecords | CommittedOutput,
        skipped: list[SkippedRecord],
        stats: Stats,
        plan: Sequence[PlanVertex],
    ) -> None:
        self._plan = plan
        self._product = product
        self._is_closed = False
        self.files = product.files if isinstance(product, CommittedOutput) else []
        """The part files, if the job had an output."""
        self.skipped = skipped
        """The bad records, each with its `path`, `offset`, `record` and `error`."""
        self.stats = stats
        self.counters: Mapping[str, float] = stats.counters

    def __iter__(self) -> Iterator[Any]:
        return self.read((0, len(self._records)))

    def __len__(self) -> int:
        return (
            self._product.record_count if isinstance(self._product, CommittedOutput) else len(self._product)
        )

    def __bool__(self) -> bool:
        """Return whether it has records or, if the job had an output, files."""
        return bool(self.files or len(self))

    def to_list(self) -> list[Any]:
        """Return the records as a list.

        >>> raymr.from_items([1, 2]).run(sequential=True).to_list()
        [1, 2]
        """
        with _pause_garbage_collector():
            return list(iter(self))

    def to_dict(self) -> dict[Any, Any]:
        """Return the pairs as a dict. Raise `RecordError` for other records or for a repeated key.

        >>> raymr.from_items([("a", 1)]).run(sequential=True).to_dict()
        {'a': 1}
        """
        result: dict[Any, Any] = {}
        with _pause_garbage_collector():
            for array in self._records.iter_arrays():
                pairs = _decode_pairs(array)
                try:
                    result.update(pairs)
                except TypeError as error:
                    raise RecordError(f"to_dict() cannot use these keys ({error}). Use to_list().") from None
        if len(result) < len(self):
            seen: set[Any] = set()
            for key, _ in chain.from_iterable(map(_decode_pairs, self._records.iter_arrays())):
                if key in seen:
                    raise RecordError(f"The key {key!r:.80} is repeated. Reduce first, or use to_list().")
                seen.add(key)
        return result

    def to_arrow(self) -> pa.Table:
        """Return the records as a table: a row's columns, a pair's `key` and `value`, or else `value`.

        >>> raymr.from_items([("a", 1)]).run(sequential=True).to_arrow().to_pydict()
        {'key': ['a'], 'value': [1]}
        """
        return tables.concat_tables(map(tables.to_table, self._records.iter_arrays(mapped=True)))

    def to_pandas(self) -> "pandas.DataFrame":  # noqa: UP037  (help() evaluates it)
        """Return the table of `to_arrow` as a data frame. This requires pandas.

        >>> raymr.from_items([{"n": 1}]).run(sequential=True).to_pandas()
           n
        0  1
        """
        table = self.to_arrow()
        import pandas  # an optional dependency

        # By default pandas converts an integer column with nulls to floats, which changes large values.
        nullable = [
            field.name
            for field in table.schema
            if pa.types.is_integer(field.type) and table[field.name].null_count
        ]
        frame = table.to_pandas(integer_object_nulls=True)  # for the integers inside lists
        for name in nullable:
            frame[name] = table[name].to_pandas(types_mapper=pandas.ArrowDtype)
        return frame

    def __arrow_c_stream__(self, requested_schema: Any = None) -> Any:
        return self.to_arrow().__arrow_c_stream__(requested_schema)

    def save_report(self, path: str | os.PathLike[str]) -> None:
        """Write the run's report, with the first records, as one self-contained HTML file.

        Args:
            path: the file to write.

        >>> raymr.from_items([1]).run(sequential=True).save_report("report.html")
        """
        self._create_page().save(path)

    def close(self) -> None:
        """Free the records now, rather than when the result is garbage-collected. `with` does the same.

        >>> result = raymr.from_items([1]).run(sequential=True)
        >>> result.close()
        """
        self._is_closed = True
        if isinstance(self._product, StoredRecords):
            self._product.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def __repr__(self) -> str:
        is_output = isinstance(self._product, CommittedOutput)
        if self._is_closed and not is_output:
            return "<raymr.Result: closed>"
        contents = format_count(len(self.files), "file") if is_output else format_count(len(self), "record")
        skipped = f", {len(self.skipped):,} skipped" if self.skipped else ""
        return f"<raymr.Result: {contents} in {self.stats.seconds:.2f} s{skipped}>"

    def _repr_html_(self) -> str:
        return self._create_page().render_for_notebook()

    def _create_page(self) -> ReportPage:
        if isinstance(self._product, CommittedOutput):
            contents = preview.render_files(self.files)
        elif self._is_closed:
            contents = preview.render_message("This result is closed, so its records have been freed.")
        else:
            contents = preview.render_records(list(self.read((0, min(len(self), preview.ROWS)))), len(self))
        return ReportPage(self.stats, contents, self.skipped, plan=self._plan)

    def splits(self) -> Iterable[tuple[int, int]]:
        """Return the one split of a result as a `Reader`: the range of all record indices.

        >>> raymr.from_items("abc").run(sequential=True).splits()
        [(0, 3)]
        """
        return [(0, len(self))]

    def read(self, split: tuple[int, int]) -> Iterator[Any]:
        """Iterate over a range of the records.

        Args:
            split: the start and stop index.

        >>> list(raymr.from_items("abc").run(sequential=True).read((1, 3)))
        ['b', 'c']
        """
        arrays = (columns.deserialize_array(block)[rows] for block, rows in self._records.iter_range(*split))
        slices = (each for array in arrays for each in columns.split_array(array, _DECODE_BYTES))
        return chain.from_iterable(map(codec.decode, slices))

    @property
    def _records(self) -> StoredRecords:
        if isinstance(self._product, CommittedOutput):
            raise UsageError(
                "This job's records went to its output. Use raymr.read(result), or read the paths in .files."
            )
        return self._product


def create_results(outcome: RunOutcome) -> list[Result]:
    products = [product for product in outcome.products if not isinstance(product, int)]
    return [Result(product, outcome.skipped, outcome.stats, outcome.plan) for product in products]


def get_result_source(result: Result) -> Source:
    """Return a source that reads the stored records or the output files, without decoding them."""
    product = result._product
    if isinstance(product, StoredRecords):
        return StoredSource("read(Result)", product)
    if product.source is None:
        raise UsageError("raymr cannot read this job's output format. Read the paths in .files yourself.")
    return product.source


@contextmanager
def _pause_garbage_collector() -> Iterator[None]:
    """Spare the collector from repeatedly scanning a growing number of records, none of which is garbage."""
    was_enabled = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if was_enabled:
            gc.enable()


def _decode_pairs(array: pa.Array) -> Iterable[tuple[Any, Any]]:
    if codec.is_pair_type(array.type) and not array.null_count:
        keys, values = map(codec.decode, array.flatten())
        if not _may_contain_nan(array.field(0).type):
            return zip(keys, values)
    else:
        records = codec.decode(array)
        for record in records:
            if not tables.is_pair(record):
                raise RecordError(
                    f"to_dict() needs (key, value) pairs, not {record!r:.80}. "
                    "Make the last function produce its key too, or use to_list()."
                )
        keys, values = [key for key, _ in records], [value for _, value in records]
    # A dict treats NaNs as one key only if they are one object.
    return zip(map(canonicalize_nan, keys), values)


def _may_contain_nan(data_type: pa.DataType) -> bool:
    if codec.is_tuple(data_type):
        return any(_may_contain_nan(field.type) for field in data_type)
    return bool(pa.types.is_floating(data_type)) or codec.is_python_only(data_type)
