"""PySpark's workloads. Those defined here need an operation or an optimization that the adapter lacks."""

from collections.abc import Iterator
from itertools import islice
from operator import add
from pathlib import Path

import pyarrow as pa
from pyspark.sql import SparkSession
from pyspark.sql import functions as sql

from benchmarks.datasets import PAGERANK_ROUNDS
from benchmarks.engines import CORE_COUNT, grouping
from benchmarks.engines.spark.adapter import SparkAdapter, read_lines
from benchmarks.workloads.functions import (
    count_sessions,
    emit_visit,
    emit_words,
    parse_pair,
    subtract_sums,
    sum_counts,
    sum_values,
)
from benchmarks.workloads.programs import bind_programs, collect_functions


def run_word_count_combiner(source: Path) -> dict[str, int]:
    pairs = read_lines(source).flatMap(emit_words)
    combined = pairs.mapPartitions(lambda partition: grouping.reduce_by_key(sum_counts, partition).items())
    return combined.groupByKey().flatMap(lambda group: sum_counts(*group)).collectAsMap()


def run_sessions(source: Path) -> pa.Table:
    # Grouping in the JVM, with Arrow on either side, is faster than an RDD's groupByKey.
    lines = SparkSession.active().read.text(str(source))
    visit_table = lines.mapInArrow(_map_visits, "user string, time long, page string")
    histories = visit_table.groupBy("user").agg(sql.collect_list(sql.struct("time", "page")))
    return histories.mapInArrow(_reduce_histories, "user string, sessions long").toArrow()


def run_word_count_tables(source: Path) -> pa.Table:
    lines = SparkSession.active().read.text(str(source))
    return lines.select(sql.explode(sql.split("value", " ")).alias("word")).groupBy("word").count().toArrow()


def run_csv_aggregation(source: Path) -> pa.Table:
    schema = "id long, store string, product string, quantity long, price double"  # saves a pass to infer it
    sales = SparkSession.active().read.csv(str(source), schema, header=True)
    return sales.groupBy("store").agg(sql.sum("quantity"), sql.avg("price")).toArrow()


def _map_visits(batches: Iterator[pa.RecordBatch]) -> Iterator[pa.RecordBatch]:
    for batch in batches:
        users, times, pages = [], [], []
        for line in batch[0].to_pylist():
            for user, (time, page) in emit_visit(line):
                users.append(user)
                times.append(time)
                pages.append(page)
        yield pa.record_batch({"user": users, "time": times, "page": pages})


def _reduce_histories(batches: Iterator[pa.RecordBatch]) -> Iterator[pa.RecordBatch]:
    for batch in batches:
        all_visits = zip(*(field.to_pylist() for field in batch[1].flatten().flatten()))
        groups = zip(batch[0].to_pylist(), batch[1].value_lengths().to_pylist())
        counts = dict(
            pair for user, size in groups for pair in count_sessions(user, islice(all_visits, size))
        )
        yield pa.record_batch({"user": list(counts), "sessions": list(counts.values())})


def run_pagerank(source: Path) -> pa.Table:
    degrees = API.read_parquet(source).data.groupBy("source").agg(sql.count("*").alias("degree"))
    links = API.read_parquet(source).data.join(degrees, "source").repartition(CORE_COUNT, "source").cache()
    ranks = degrees.select("source", sql.lit(1.0).alias("rank"))
    for _ in range(PAGERANK_ROUNDS):
        inflow = sql.sum(sql.col("rank") / sql.col("degree"))
        joined = links.join(ranks.hint("shuffle_hash"), "source")
        ranks = joined.groupBy(sql.col("target").alias("source")).agg((0.15 + 0.85 * inflow).alias("rank"))
    table = ranks.toArrow()
    links.unpersist()
    return table


def run_op_count(source: Path) -> dict[int, int]:
    return {0: API.read_parquet(source).data.where("score > 0.5").count()}


def run_op_zip_with_index(source: Path) -> dict[int, int]:
    paths = ",".join(sorted(map(str, (source / "left").iterdir())))
    lines = SparkSession.active().sparkContext.textFile(paths).coalesce(CORE_COUNT)
    indexed = lines.map(parse_pair).zipWithIndex()
    return {0: indexed.map(lambda record: record[0][1] * record[1]).sum()}


def run_op_cogroup(source: Path) -> dict[str, int]:
    left, right = (read_lines(source / name).map(parse_pair) for name in ("left", "right"))
    return left.cogroup(right, CORE_COUNT).map(subtract_sums).collectAsMap()


def run_op_map_values(source: Path) -> dict[str, int]:
    return (
        read_lines(source / "left").map(parse_pair).mapValues(lambda value: 2 * value).reduceByKeyLocally(add)
    )


def run_op_map_partitions(source: Path) -> dict[int, int]:
    return {0: read_lines(source / "left").map(parse_pair).mapPartitions(sum_values).sum()}


API = SparkAdapter()
JOBS = {
    **bind_programs(API, "word_count", "word_count_regex", "interpreted_*", "tiny_job"),
    **bind_programs(API, "hot_key_mean", "many_keys", "sort", "join", "skewed_join", "groupby_*"),
    **bind_programs(API, "op_distinct", "op_top_k", "op_sample", "op_shuffle", "op_repartition"),
    **collect_functions(globals()),
}
