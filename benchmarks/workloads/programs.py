"""Each workload as a raymr program. `api` is the `raymr` module, or another engine's `Adapter`."""

from collections.abc import Callable
from fnmatch import fnmatch
from functools import partial
from pathlib import Path
from typing import Any

import pyarrow as pa

from benchmarks.datasets import GROUPBY_QUESTIONS, PAGERANK_ROUNDS
from benchmarks.engines import CORE_COUNT
from benchmarks.workloads import tpch
from benchmarks.workloads.functions import (
    count_sessions,
    emit_digest_prefix,
    emit_host,
    emit_host_bytes,
    emit_regex_words,
    emit_tokens,
    emit_user_bytes,
    emit_visit,
    emit_words,
    parse_pair,
    split_words,
    subtract_sums,
    sum_counts,
    sum_values,
)

type Functions = dict[str, Callable[..., Any]]


_MAPPERS = {
    "word_count": emit_words,
    "word_count_regex": emit_regex_words,
    "interpreted_findall": emit_tokens,
    "interpreted_search": emit_host_bytes,
    "interpreted_json": emit_user_bytes,
    "interpreted_hashlib": emit_digest_prefix,
    "interpreted_urllib": emit_host,
    "tiny_job": emit_words,
}
"""The workloads that sum, by key, the pairs that a function emits for each line."""


def _run_sum_by_key(mapper: Callable[[str], Any], api: Any, source: Path) -> dict[str, int]:
    return api.read_text(source).map(mapper).reduce(api.Sum()).run().to_dict()


def run_word_count_combiner(api: Any, source: Path) -> dict[str, int]:
    return api.read_text(source).map(emit_words).reduce(sum_counts, combiner=sum_counts).run().to_dict()


def run_sessions(api: Any, source: Path) -> dict[str, int]:
    return api.read_text(source).map(emit_visit).reduce(count_sessions).run().to_dict()


def run_word_count_tables(api: Any, source: Path) -> pa.Table:
    word_table = api.read_text(source).map_batches(split_words)
    return word_table.aggregate(by="word", count=api.Count()).run().to_arrow()


def run_hot_key_mean(api: Any, source: Path) -> pa.Table:
    return api.read_parquet(source).aggregate(by="sensor", mean=api.Mean("value")).run().to_arrow()


def run_many_keys(api: Any, source: Path, output: Path) -> None:
    api.read_parquet(source).aggregate(by="user", total=api.Sum("value")).run(api.to_parquet(output))


def run_sort(api: Any, source: Path, output: Path) -> None:
    api.read_parquet(source).sort("key").run(api.to_parquet(output))


def run_join(api: Any, source: Path) -> pa.Table:
    joined = api.read_parquet(source / "orders").join(api.read_parquet(source / "customers"), on="customer")
    return joined.aggregate(by="region", revenue=api.Sum("amount")).run().to_arrow()


def run_csv_aggregation(api: Any, source: Path) -> pa.Table:
    sales = api.read_csv(source)
    return (
        sales.aggregate(by="store", units=api.Sum("quantity"), mean_price=api.Mean("price")).run().to_arrow()
    )


def _run_groupby(keys: list[str], aggregations: list[tuple[str, str]], api: Any, source: Path) -> pa.Table:
    aggregators = {f"{name}_{column}": getattr(api, name.title())(column) for column, name in aggregations}
    return api.read_parquet(source).aggregate(by=keys, **aggregators).run().to_arrow()


def run_pagerank(api: Any, source: Path) -> pa.Table:
    edges = api.read_parquet(source)
    degrees = edges.aggregate(by="source", degree=api.Count())
    links = edges.join(degrees, on="source").repartition(8 * CORE_COUNT, by="source").cache()
    ranks = degrees.map(lambda row: {"source": row["source"], "rank": 1.0})
    for _ in range(PAGERANK_ROUNDS):
        shares = links.join(ranks, on="source").map(lambda row: (row["target"], row["rank"] / row["degree"]))
        ranks = shares.reduce(api.Sum()).map(lambda pair: {"source": pair[0], "rank": 0.15 + 0.85 * pair[1]})
        ranks = ranks.cache()
        ranks.count()
    return ranks.run().to_arrow()


def run_op_distinct(api: Any, source: Path) -> pa.Table:
    return api.read_parquet(source).select("user", "action").distinct().run().to_arrow()


def run_op_limit(api: Any, source: Path) -> pa.Table:
    return api.read_parquet(source).limit(100).run().to_arrow()


def run_op_top_k(api: Any, source: Path) -> pa.Table:
    return api.read_parquet(source).sort("score", descending=True).limit(100).run().to_arrow()


def run_op_count(api: Any, source: Path) -> dict[int, int]:
    return {0: api.read_parquet(source).filter(lambda row: row["score"] > 0.5).count()}


def run_op_sample(api: Any, source: Path, output: Path) -> None:
    api.read_parquet(source).sample(0.1).run(api.to_parquet(output))


def run_op_shuffle(api: Any, source: Path, output: Path) -> None:
    api.read_parquet(source).shuffle().run(api.to_parquet(output))


def run_op_repartition(api: Any, source: Path, output: Path) -> None:
    api.read_parquet(source).repartition(4, by="user").run(api.to_parquet(output))


def run_op_zip_with_index(api: Any, source: Path) -> dict[int, int]:
    indexed = api.read_text(source / "left").map(parse_pair).zip_with_index()
    return indexed.map(lambda record: (0, record[0][1] * record[1])).reduce(api.Sum()).run().to_dict()


def run_op_cogroup(api: Any, source: Path) -> dict[str, int]:
    left, right = (api.read_text(source / name).map(parse_pair) for name in ("left", "right"))
    return left.cogroup(right).map(subtract_sums).run().to_dict()


def run_op_map_values(api: Any, source: Path) -> dict[str, int]:
    doubled = api.read_text(source / "left").map(parse_pair).map_values(lambda value: 2 * value)
    return doubled.reduce(api.Sum()).run().to_dict()


def run_op_map_partitions(api: Any, source: Path) -> dict[int, int]:
    return {0: sum(api.read_text(source / "left").map(parse_pair).map_partitions(sum_values).run())}


def collect_functions(namespace: dict[str, Any]) -> Functions:
    """Return each function `run_<workload>` in `namespace`, by workload name."""
    functions = {
        name.removeprefix("run_"): value for name, value in namespace.items() if name.startswith("run_")
    }
    if "join" in functions:
        functions["skewed_join"] = functions["join"]  # only the input differs
    return functions


def bind_programs(api: Any, *patterns: str) -> Functions:
    """Return the programs whose names match one of the glob `patterns`, with `api` bound."""
    return {
        name: partial(program, api)
        for name, program in _PROGRAMS.items()
        if any(fnmatch(name, pattern) for pattern in patterns)
    }


_PROGRAMS = {
    **collect_functions(globals()),
    **collect_functions(vars(tpch)),
    **{
        f"groupby_{number}": partial(_run_groupby, *question)
        for number, question in GROUPBY_QUESTIONS.items()
    },
    **{name: partial(_run_sum_by_key, mapper) for name, mapper in _MAPPERS.items()},
}
