"""Each rewrite rule, plan in and plan out."""

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq
import pytest

import raymr
from raymr.planning.logical.dag import find_shared_nodes, sort_topologically
from raymr.planning.logical.scan import ScanNode
from raymr.planning.resolve import resolve_plan
from raymr.planning.rules.column_pruning import prune_columns
from raymr.planning.rules.count_distinct import expand_count_distinct
from raymr.planning.rules.dictionary_keys import keep_dictionary_keys
from raymr.planning.rules.operator_fusion import fuse_operators
from raymr.planning.rules.output_pruning import prune_function_outputs
from raymr.planning.rules.predicate_pushdown import push_down_predicates
from raymr.planning.rules.reducer_aggregation import convert_reducers
from raymr.planning.rules.scan_duplication import duplicate_scans
from raymr.planning.rules.shuffle_elimination import eliminate_shuffles
from raymr.planning.rules.top_k import convert_to_top_k
from raymr.protocol import JobOptions

ROWS = raymr.from_arrow(pa.table({name: [1, 2] for name in "abcd"}))
OTHER_ROWS = raymr.from_arrow(pa.table({name: [1, 2] for name in "abx"}))


def apply_rule(rule, *jobs, **options):
    return rule(resolve_plan([job._node for job in jobs]), JobOptions(**options))


def list_labels(roots):
    return [node.get_label() for node in sort_topologically(roots)]


def list_scans(roots):
    return [node for node in sort_topologically(roots) if isinstance(node, ScanNode)]


def list_scanned_columns(roots):
    return ["".join(scan.schema.columns) for scan in list_scans(roots)]


def keep(record):
    return True


@pytest.mark.parametrize(
    "job, expected",
    [
        (ROWS, ["abcd"]),
        (ROWS.aggregate(by="b", total=raymr.Sum("d")), ["bd"]),
        (ROWS.map(lambda row: row["c"] + row.get("a")), ["ac"]),
        (ROWS.map(lambda row: len(row)), ["abcd"]),
        (ROWS.filter(lambda row: row["a"] > 1), ["abcd"]),
        (ROWS.filter(lambda row: row["a"] > 1).select("c"), ["ac"]),
        (ROWS.map(lambda row: {**row, "e": row["b"]}).select("e", "d"), ["bd"]),
        (ROWS.rename({"a": "z"}).drop("b").select("z"), ["a"]),
        (ROWS.sort("b").select("c"), ["bc"]),
        (ROWS.distinct().select("c"), ["abcd"]),
        (ROWS.join(OTHER_ROWS, on="a").select("x"), ["a", "ax"]),
        (ROWS.join(OTHER_ROWS, on="a").select("b_right"), ["ab", "ab"]),
        (ROWS.join(OTHER_ROWS, on="a", how="semi"), ["abcd", "a"]),
        (ROWS.cache().select("a"), ["abcd"]),
    ],
)
def test_column_pruning(job, expected):
    assert list_scanned_columns(apply_rule(prune_columns, job)) == expected


def test_a_shared_node_gets_the_columns_of_all_consumers():
    shared = ROWS.filter(lambda row: row["a"])
    assert list_scanned_columns(apply_rule(prune_columns, shared.select("b"), shared.select("d"))) == ["abd"]


def test_a_column_that_only_a_filter_reads_is_not_shuffled():
    job = ROWS.filter(lambda row: row["a"]).sort("b").select("c")
    assert list_labels(apply_rule(prune_columns, job))[2:] == ["select(b, c)", "sort", "select(c)"]


def test_skipped_records_keep_all_columns():
    job = ROWS.map(lambda row: row["a"])
    assert list_scanned_columns(apply_rule(prune_columns, job, skip_bad_records=1)) == ["abcd"]


def test_scan_duplication():
    assert len(list_scans(apply_rule(duplicate_scans, ROWS.union(ROWS), ROWS))) == 3
    assert len(list_scans(apply_rule(duplicate_scans, ROWS.union(ROWS), skip_bad_records=1))) == 1
    mapped = ROWS.map(keep)
    (shared,) = find_shared_nodes(apply_rule(duplicate_scans, mapped.union(mapped)))
    assert shared.get_label() == "map(keep)"


def test_operator_fusion_stops_at_shared_nodes_and_gpus():
    mapped = ROWS.map(keep).filter(keep)
    assert list_labels(apply_rule(fuse_operators, mapped.map(keep)))[1:] == [
        "map(keep) → filter(keep) → map(keep)"
    ]
    unfused = ["map(keep) → filter(keep)", "map(keep)"]
    assert list_labels(apply_rule(fuse_operators, mapped, mapped.map(keep)))[1:] == unfused
    assert list_labels(apply_rule(fuse_operators, mapped.map(keep, num_gpus=1)))[1:] == unfused


def test_top_k():
    ordered = ROWS.sort("a")
    assert list_labels(apply_rule(convert_to_top_k, ordered.limit(5).limit(3)))[1:] == ["top_k(3)"]
    assert list_labels(apply_rule(convert_to_top_k, ordered.limit(3), ordered))[1:] == ["sort", "limit(3)"]
    assert list_labels(apply_rule(convert_to_top_k, ordered.limit(10**7)))[1] == "sort"


def test_count_distinct_expansion():
    job = ROWS.aggregate(by="a", n=raymr.CountDistinct("b")).aggregate(total=raymr.Sum("n"))
    labels = list_labels(apply_rule(expand_count_distinct, job))
    assert labels[1:] == ["distinct values", "aggregate(n)", "aggregate(total)"]


def test_output_pruning():
    def get_used_columns(*jobs, **options):
        return apply_rule(prune_function_outputs, *jobs, **options)[0].inputs[0].used_columns

    mapped = ROWS.map(lambda row: {**row, "e": row["c"] + 1})
    job = mapped.aggregate(by="a", total=raymr.Sum("e"))
    assert get_used_columns(job) == ("a", "e")
    assert get_used_columns(mapped.select("b")) == ("b",)
    assert get_used_columns(job, vectorize=False) is None
    assert get_used_columns(job, mapped) is None
    assert get_used_columns(mapped.limit(1)) is None


def test_dictionary_keys(tmp_path):
    job = ROWS.aggregate(by="a", total=raymr.Sum("b"))
    assert list_scans(apply_rule(keep_dictionary_keys, job))[0].dictionary_columns == ("a",)
    assert list_scans(apply_rule(keep_dictionary_keys, job, precombine=False))[0].dictionary_columns == ()
    pq.write_table(pa.table({"a": ["x"], "b": [1]}), tmp_path / "rows.parquet")
    selected = raymr.read_parquet(tmp_path / "rows.parquet").select("b", "a")
    assert list_scans(apply_rule(keep_dictionary_keys, selected.distinct()))[0].dictionary_columns == (
        "b",
        "a",
    )
    assert (
        list_scans(apply_rule(keep_dictionary_keys, selected.distinct(), selected))[0].dictionary_columns
        == ()
    )
    filtered = raymr.read_parquet(tmp_path / "rows.parquet").filter(lambda row: row["b"] > 1)
    roots = apply_rule(keep_dictionary_keys, filtered.aggregate(by="a", total=raymr.Sum("b")))
    assert list_scans(roots)[0].dictionary_columns == ("a", "b")
    assert roots[0].inputs[0].dictionary_outputs == ("a",)
    assert list_scans(apply_rule(keep_dictionary_keys, job, ROWS))[0].dictionary_columns == ()


@pytest.mark.parametrize(
    "transform, is_eliminated",
    [
        (lambda job: job, True),
        (lambda job: job.filter(lambda row: row["b"] > 1), True),
        (lambda job: job.map(lambda row: {**row, "b": 0}), True),
        (lambda job: job.map(lambda row: {**row, "a": 0}), False),
        (lambda job: job.rename({"a": "b", "b": "a"}), False),
        (lambda job: job.sort("b"), False),
    ],
)
def test_shuffle_elimination(transform, is_eliminated):
    job = transform(ROWS.repartition(2, by="a")).aggregate(by="a", total=raymr.Sum("b"))
    assert apply_rule(eliminate_shuffles, job)[0].is_input_partitioned == is_eliminated


def list_predicates(roots):
    return [[each.description for each in scan.predicates] for scan in list_scans(roots)]


@pytest.mark.parametrize(
    "job, expected",
    [
        (ROWS.filter(lambda row: row["a"] > 1), [["(a > 1)"]]),
        (ROWS.filter(pc.field("a") > 1), [["(a > 1)"]]),
        (ROWS.filter(lambda row: print(row["a"] > 1)), [[]]),
        (ROWS.join(OTHER_ROWS, on="a").filter(lambda row: row["c"] == 1), [["(c == 1)"], []]),
        (ROWS.join(OTHER_ROWS, on="a").filter(lambda row: row["x"] == 1), [[], ["(x == 1)"]]),
        (ROWS.join(OTHER_ROWS, on="a", how="left").filter(pc.field("x").is_null()), [[], []]),
        (ROWS.join(OTHER_ROWS, on="a").filter(pc.field("b_right") == 1), [[], []]),
        (ROWS.join(OTHER_ROWS, on="a").filter(pc.scalar(6) / pc.field("c") > 1), [[], []]),
    ],
)
def test_predicate_pushdown(job, expected):
    assert list_predicates(apply_rule(push_down_predicates, job)) == expected


def test_a_predicate_is_not_pushed_into_a_shared_node():
    joined = ROWS.filter(pc.field("a") > 0).join(OTHER_ROWS, on="a")
    roots = apply_rule(push_down_predicates, joined.filter(pc.field("x") > 1), joined)
    assert list_predicates(roots) == [["(a > 0)"], []]


def add_values(key, values):
    yield key, sum(values)


@pytest.mark.parametrize(
    "mapper, options, expected",
    [
        (lambda text: (text, 1), {}, "aggregate"),
        (lambda text: (text, 0.1), {}, "reduce"),
        (lambda text: (text, 1), {"vectorize": False}, "reduce"),
    ],
)
def test_reducer_aggregation(mapper, options, expected):
    job = raymr.from_items("ab").map(mapper).reduce(add_values)
    assert apply_rule(convert_reducers, job, **options)[0].operator_id == expected
