"""Dask's workloads. Those defined here need an operation or an optimization that the adapter lacks."""

from pathlib import Path

import dask.bag as db
import dask.dataframe as dd
import pandas as pd
import pyarrow as pa

from benchmarks.engines.dask.adapter import DaskAdapter, Records
from benchmarks.workloads.functions import parse_pair, split_words, sum_values
from benchmarks.workloads.programs import bind_programs, collect_functions


class _PartitionPerFileAdapter(DaskAdapter):
    """Reads large text files as one partition each."""

    def read_text(self, directory: Path) -> Records:
        return Records(db.read_text(str(directory / "*")))


def run_word_count_tables(source: Path) -> pd.DataFrame:
    lines = dd.read_csv(source / "*", names=["line"], dtype="string[pyarrow]")
    word_table = lines.map_partitions(
        lambda frame: split_words(pa.table(frame)).to_pandas(), meta={"word": "str"}
    )
    return word_table.word.value_counts(sort=False, split_out=1).compute().reset_index()


def run_csv_aggregation(source: Path) -> pd.DataFrame:
    sales = dd.read_csv(source / "*", engine="pyarrow", usecols=["store", "quantity", "price"])
    return sales.groupby("store").agg({"quantity": "sum", "price": "mean"}).compute().reset_index()


def run_op_map_values(source: Path) -> dict[str, int]:
    doubled = _read_pairs(source).map(lambda pair: (pair[0], 2 * pair[1]))
    return Records(doubled).reduce(API.Sum()).to_dict()


def run_op_map_partitions(source: Path) -> dict[int, int]:
    return {0: sum(_read_pairs(source).map_partitions(sum_values).compute())}


def _read_pairs(source: Path) -> db.Bag:
    return db.read_text(str(source / "left" / "*")).map(parse_pair)


API = DaskAdapter()
JOBS = {
    **bind_programs(
        _PartitionPerFileAdapter(),
        "word_count",
        "word_count_combiner",
        "word_count_regex",
        "interpreted_*",
        "sessions",
    ),
    **bind_programs(API, "hot_key_mean", "many_keys", "sort", "join", "skewed_join", "tiny_job"),
    **collect_functions(globals()),
}
