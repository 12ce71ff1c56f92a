"""The table of workloads. An engine runs those that have a function in its `JOBS`.

The function takes the input directory and returns the answer in the driver's memory. If the workload has
`writes_output`, it also takes an output directory, and writes the answer there as Parquet.
"""

from dataclasses import dataclass

from benchmarks import data, datasets, request_log
from benchmarks.datasets import TPCH_SQL


@dataclass(frozen=True)
class Workload:
    name: str
    dataset: data.DatasetGenerator
    answer: str  # the name of the dataset's file with the expected answer
    writes_output: bool = False
    ordered: bool = False
    sample_fraction: float | None = None  # the output is a random subset of the answer


WORKLOADS = {
    workload.name: workload
    for workload in [
        Workload("word_count", data.generate_text, "counts"),
        Workload("word_count_combiner", data.generate_text, "counts"),
        Workload("word_count_regex", data.generate_text, "counts"),
        Workload("sessions", data.generate_log, "sessions"),
        Workload("interpreted_findall", data.generate_text, "counts"),
        Workload("interpreted_search", request_log.generate_requests, "host_bytes"),
        Workload("interpreted_json", request_log.generate_requests, "user_bytes"),
        Workload("interpreted_hashlib", request_log.generate_requests, "digest_counts"),
        Workload("interpreted_urllib", request_log.generate_requests, "host_counts"),
        Workload("word_count_tables", data.generate_text, "counts"),
        Workload("hot_key_mean", data.generate_readings, "means"),
        Workload("many_keys", data.generate_readings, "totals", writes_output=True),
        Workload("sort", data.generate_records, "sorted", writes_output=True, ordered=True),
        Workload("join", data.generate_orders, "revenue"),
        Workload("skewed_join", data.generate_skewed_orders, "revenue"),
        Workload("csv_aggregation", data.generate_sales, "stores"),
        *(
            Workload(f"groupby_{number}", datasets.generate_groupby, f"q{number}")
            for number in datasets.GROUPBY_QUESTIONS
        ),
        *(Workload(f"tpch_{number}", datasets.generate_tpch, f"q{number}") for number in TPCH_SQL),
        Workload("pagerank", datasets.generate_graph, "ranks"),
        Workload("op_distinct", datasets.generate_events, "distinct"),
        Workload("op_limit", datasets.generate_events, "limit", ordered=True),
        Workload("op_top_k", datasets.generate_events, "top_k", ordered=True),
        Workload("op_count", datasets.generate_events, "count"),
        Workload("op_sample", datasets.generate_events, "all", writes_output=True, sample_fraction=0.1),
        Workload("op_shuffle", datasets.generate_events, "all", writes_output=True),
        Workload("op_repartition", datasets.generate_events, "all", writes_output=True),
        Workload("op_zip_with_index", datasets.generate_pairs, "index_sum"),
        Workload("op_cogroup", datasets.generate_pairs, "cogroup"),
        Workload("op_map_values", datasets.generate_pairs, "doubled_totals"),
        Workload("op_map_partitions", datasets.generate_pairs, "value_sum"),
        Workload("tiny_job", data.generate_short_text, "counts"),
    ]
}

# The tiny job again, timed in a new process from the first import.
COLD_START = "cold_start"
BARE_RAY = "ray.init"  # the engine name under which the start of Ray alone is saved

# Engines and workloads that cannot change a ratio: they take several times as long as Daft.
SKIPPED_BY_DEFAULT = {("ray_data", "sort"), ("ray_data", "join"), ("ray_data", "skewed_join")}
