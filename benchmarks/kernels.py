"""Compare the kernels with Arrow, Polars and DuckDB, in CPU nanoseconds per row on one thread."""

import argparse
import os
import sys
import time
from collections.abc import Callable
from functools import partial
from typing import Any

import duckdb
import numpy as np
import polars as pl
import pyarrow as pa
import pyarrow.compute as pc

from benchmarks import process
from benchmarks.formatting import format_table
from benchmarks.results import Results
from raymr.data import codec
from raymr.kernels.aggregate import NO_NULLS, sum_integers
from raymr.kernels.factorize import find_distinct
from raymr.kernels.sort import argsort_stable
from raymr.kernels.take import take_rows
from raymr.shuffle.matches import BuildTable

type Engines = dict[str, Callable[[], Any]]

_WARM_UP_ROW_COUNT = 10_000
_MAX_REPEAT_SECONDS = 0.5  # an engine is not rerun once its runs of a case total this
# Arrow's time is superlinear in the number of these float keys: seconds for 100,000 keys.
_SKIPPED = {("Arrow", "join/float"), ("Arrow", "sum/float/many")}


def make_keys(key_type: str, ids: np.ndarray) -> pa.Array:
    """Return one key of `key_type` for each of `ids`. Keys are equal where the ids are."""
    match key_type:
        case "dense-int":
            return pa.array(ids)
        case "sparse-int":
            return pa.array(ids * 1_000_003)
        case "float":
            return pa.array(ids / 7)
    prefix = "user" if key_type == "short-string" else "https://example.com/users/"
    return pc.binary_join_element_wise(prefix, pa.array(ids).cast(pa.string()), "")


def prepare_duckdb(query: str, **tables: pa.Table) -> Callable[[], pa.Table]:
    """Copy `tables` into DuckDB's own storage, and return a function that runs `query`."""
    connection = duckdb.connect(config={"threads": 1})
    for name, table in tables.items():
        connection.from_arrow(table).create(name)
    return lambda: connection.sql(query).to_arrow_table()


def prepare_sum(key_type: str, key_count: int, row_count: int) -> Engines:
    random = np.random.default_rng(0)
    keys, values = make_keys(key_type, random.integers(key_count, size=row_count)), np.arange(row_count)
    table = pa.table({"key": keys, "value": values})
    frame = pl.DataFrame(table)

    def run_raymr() -> pa.Table:
        distinct, codes = find_distinct(keys)
        return pa.table({"key": distinct, "value": sum_integers(values, codes, len(distinct), NO_NULLS)})

    return {
        "raymr": run_raymr,
        "Arrow": lambda: table.group_by("key", use_threads=False).aggregate([("value", "sum")]),
        "Polars": lambda: frame.group_by("key").agg(pl.col("value").sum()),
        "DuckDB": prepare_duckdb("select key, sum(value)::bigint from t group by key", t=table),
    }


def prepare_join(key_type: str, key_count: int, row_count: int) -> Engines:
    random = np.random.default_rng(0)
    build_keys = make_keys(key_type, random.permutation(key_count))
    probe_keys = make_keys(key_type, random.integers(key_count, size=row_count))
    build = pa.table({"key": build_keys, "a": np.arange(key_count)})
    probe = pa.table({"key": probe_keys, "b": np.arange(row_count)})
    build_frame, probe_frame = pl.DataFrame(build), pl.DataFrame(probe)

    def run_raymr() -> pa.Table:
        matches = BuildTable(codec.make_tuples([build_keys])).probe(probe_keys, [])
        ((build_rows, probe_rows),) = matches.iter_pairs(row_count)
        return pa.table({"b": probe["b"][probe_rows], "a": take_rows(build["a"].chunk(0), build_rows)})

    return {
        "raymr": run_raymr,
        "Arrow": lambda: probe.join(build, "key", join_type="inner", use_threads=False).select(["b", "a"]),
        "Polars": lambda: probe_frame.join(build_frame, on="key").select("b", "a"),
        "DuckDB": prepare_duckdb("select b, a from p join q using (key)", p=probe, q=build),
    }


def prepare_sort(key_type: str, row_count: int) -> Engines:
    keys, values = make_keys(key_type, np.random.default_rng(0).permutation(row_count)), np.arange(row_count)
    table = pa.table({"key": keys, "value": values})
    frame = pl.DataFrame(table)

    def run_raymr() -> pa.Table:
        order = argsort_stable([keys])
        return pa.table({"key": take_rows(keys, order), "value": values.take(order)})

    return {
        "raymr": run_raymr,
        "Arrow": lambda: table.sort_by("key"),
        "Polars": lambda: frame.sort("key"),
        "DuckDB": prepare_duckdb("from t order by key", t=table),
    }


def list_cases(row_count: int) -> dict[str, Callable[[], Engines]]:
    cases: dict[str, Callable[[], Engines]] = {}
    for key_type in ("dense-int", "sparse-int", "float", "short-string", "long-string"):
        for label, key_count in (("few", 1000), ("many", row_count // 5)):
            cases[f"sum/{key_type}/{label}"] = partial(prepare_sum, key_type, key_count, row_count)
        cases[f"join/{key_type}"] = partial(prepare_join, key_type, row_count // 4, row_count)
        cases[f"sort/{key_type}"] = partial(prepare_sort, key_type, row_count)
    return dict(sorted(cases.items()))


def compute_checksum(result: Any, is_ordered: bool) -> tuple[int, int]:
    """Return the row count and the sum of the row hashes, which include the row index if `is_ordered`."""
    frame = pl.DataFrame(result)
    return len(frame), (frame.with_row_index() if is_ordered else frame).hash_rows().sum()


def measure_engine(run: Callable[[], Any], repeats: int) -> tuple[float, Any]:
    """Return the minimum CPU seconds of up to `repeats` calls of `run`, and its result."""
    times: list[float] = []
    while len(times) < repeats and sum(times) < _MAX_REPEAT_SECONDS:
        result = None  # frees the previous result outside the timed section
        started = time.process_time()
        result = run()
        times.append(time.process_time() - started)
    return min(times), result


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("cases", nargs="*", metavar="CASE", help="a substring of the names of cases to run")
    parser.add_argument("--rows", type=int, default=4_000_000, help="(default: %(default)s)")
    parser.add_argument("--repeats", type=int, default=3, help="the maximum (default: %(default)s)")


def run_suite(options: argparse.Namespace, results: Results) -> None:
    os.environ["POLARS_MAX_THREADS"] = "1"  # a new process reads it on importing Polars
    rows = process.call_function(sys.executable, measure_cases, options.cases, options.rows, options.repeats)
    results.versions["duckdb"] = duckdb.__version__
    table = format_table(["Case", "raymr", "Arrow", "Polars", "DuckDB"], rows)
    results.sections["kernels"] = (
        f"{table}\n\n{options.rows:,} rows. Each figure is the best of {options.repeats} runs, or of fewer "
        f"if they total {_MAX_REPEAT_SECONDS} s.\nA dash is a case in which Arrow's time grows superlinearly."
    )


def measure_cases(patterns: list[str], row_count: int, repeats: int) -> list[list[str]]:
    pa.set_cpu_count(1)
    rows, warm_up_cases = [], list_cases(_WARM_UP_ROW_COUNT)
    for name, prepare in list_cases(row_count).items():
        if patterns and not any(pattern in name for pattern in patterns):
            continue
        for run in warm_up_cases[name]().values():  # loads or compiles the kernels
            run()
        cells, checksums = [name], {}
        for engine, run in prepare().items():
            if (engine, name) in _SKIPPED:
                cells.append("-")
                continue
            seconds, result = measure_engine(run, repeats)
            checksums[engine] = compute_checksum(result, is_ordered=name.startswith("sort"))
            cells.append(f"{seconds / row_count * 1e9:.1f}")
        if len(set(checksums.values())) > 1:
            raise SystemExit(f"The results for {name} differ; their checksums are {checksums}.")
        rows.append(cells)
    return rows
