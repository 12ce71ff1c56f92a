"""A column that a Python function returns unchanged keeps its Arrow type."""

import datetime as dt
import math
import random
import uuid
from decimal import Decimal

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import raymr

ROW_COUNT = 60
TIMESTAMPS = [dt.datetime(2024, 10, 27, 1, 30), dt.datetime(1960, 1, 1), None]
COLUMNS = {
    "int32": (pa.int32(), [1, 700, -5]),
    "uint64": (pa.uint64(), [0, 2**63 + 1, None]),
    "float32": (pa.float32(), [0.1, -0.0, math.nan, None]),
    "decimal": (pa.decimal128(15, 2), [Decimal("1.50"), Decimal("0.00"), None]),
    "small_decimal": (pa.decimal128(20, 10), [Decimal("1E-9"), Decimal(0), Decimal(2)]),
    "string": (pa.string(), ["a", "é", None]),
    "null_string": (pa.string(), [None]),
    "null_int": (pa.int64(), [None]),
    "fixed_binary": (pa.binary(2), [b"ab", None]),
    "map": (pa.map_(pa.string(), pa.int32()), [[("a", 1), ("b", None)], [], None]),
    "vector": (pa.list_(pa.float32(), 2), [[0.5, 0.1], [1.0, math.inf]]),
    "empty_list": (pa.list_(pa.string()), [[]]),
    "struct": (pa.struct({"a": pa.int8(), "b": pa.list_(pa.date32())}), [{"a": 1, "b": [dt.date.max]}, None]),
    "milliseconds": (pa.timestamp("ms"), TIMESTAMPS),
    "nanoseconds": (pa.timestamp("ns"), [1, 10**18, None]),
    "aware": (pa.timestamp("ms", "Europe/Berlin"), TIMESTAMPS),
    "time": (pa.time32("ms"), [dt.time(1, 2), None]),
    "duration": (pa.duration("s"), [dt.timedelta(1), None]),
    "uuid": (pa.uuid(), [uuid.UUID(int=1).bytes, None]),
}


def create_table(seed=0):
    rng = random.Random(seed)
    columns = {
        name: pa.array(rng.choices(values, k=ROW_COUNT), data_type)
        for name, (data_type, values) in COLUMNS.items()
    }
    ids = pa.array(range(ROW_COUNT), pa.int16())
    return pa.table(
        {"id": ids, "group": pa.array([index % 7 for index in range(ROW_COUNT)], pa.int8())} | columns
    )


def read_in_batches(table, batch_size):
    return raymr.from_arrow(table).map_batches(lambda batch: batch, batch_size=batch_size)


def copy_row(row):
    """Return a copy of `row` in a way that static analysis cannot follow."""
    return dict(zip(list(row), list(row.values())))


def keep_last_row(key, rows):
    return key, list(rows)[-1]


# Each entry has a transformation, and the ids of the rows that it returns.
PASS_THROUGH_JOBS = {
    "filter": (lambda job: job.filter(lambda row: copy_row(row)["id"] % 3), [n for n in range(60) if n % 3]),
    "map": (lambda job: job.map(copy_row), range(60)),
    "concurrent map": (lambda job: job.map(copy_row, concurrency=3), range(60)),
    "flat_map": (
        lambda job: job.flat_map(lambda row: [copy_row(row)] * (row["id"] % 3)),
        [n for n in range(60) for _ in range(n % 3)],
    ),
    "reduce": (lambda job: job.reduce(lambda key, rows: map(copy_row, rows), by="group"), range(60)),
    "pairs and combiner": (
        lambda job: (
            job.map(lambda row: (row["group"], copy_row(row)))
            .reduce(keep_last_row, keep_last_row)
            .map(lambda pair: copy_row(pair[1]))
        ),
        range(53, 60),
    ),
}


@pytest.mark.parametrize("name", PASS_THROUGH_JOBS)
@pytest.mark.parametrize(("batch_size", "memory"), [(7, 20_000), (1000, "512MB")])
def test_unchanged_columns_keep_their_types_and_values(name, batch_size, memory):
    table = create_table(batch_size)
    transform, ids = PASS_THROUGH_JOBS[name]
    result = transform(read_in_batches(table, batch_size)).sort("id").run(sequential=True, memory=memory)
    assert result.to_arrow().schema == table.schema
    assert repr(result.to_list()) == repr(table.take(list(ids)).to_pylist())


def test_a_parquet_copy_has_the_source_schema(run_all_modes, tmp_path):
    pq.write_table(create_table(), tmp_path / "input.parquet", row_group_size=25)
    job = raymr.read_parquet(tmp_path / "input.parquet").map(copy_row)
    job = job.reduce(lambda key, rows: max(rows, key=lambda row: row["id"]), by="group")
    run_all_modes(job, raymr.to_parquet(tmp_path / "output"))
    assert pq.read_table(tmp_path / "output").schema == pq.read_schema(tmp_path / "input.parquet")


def test_an_empty_filter_result_has_the_source_schema():
    table = create_table()
    result = raymr.from_arrow(table).filter(lambda row: not copy_row(row)).run(sequential=True)
    assert result.to_arrow() == table[:0]


@pytest.mark.parametrize(
    ("data_type", "values", "change", "expected_type"),
    [
        (pa.int32(), [1, 2], lambda value: 3 - value, pa.int64()),
        (pa.int32(), [1, 2], float, pa.float64()),
        (pa.int8(), [0, 1], bool, pa.bool_()),
        (pa.uint64(), [5, 1], lambda value: max(value, 5), pa.int64()),
        (pa.float32(), [1.0, -0.0], abs, pa.float64()),
        (pa.decimal128(9, 2), [Decimal(1), Decimal(-1)], abs, pa.decimal128(38, 2)),
        (
            pa.decimal128(9, 2),
            [Decimal(1), Decimal(-1)],
            lambda value: value * Decimal("1.0"),
            pa.decimal128(38, 3),
        ),
        (pa.string(), [None, "1.5"], lambda value: value and float(value), pa.float64()),
        (pa.float32(), [None, 1.5], lambda value: value and int(value), pa.int64()),
        (pa.list_(pa.string()), [[], ["1"]], lambda items: list(map(int, items)), pa.large_list(pa.int64())),
        (pa.list_(pa.int8()), [[1], [2, 1]], lambda items: items.sort() or items, pa.large_list(pa.int64())),
        (pa.timestamp("s"), [0, 1], lambda value: value.replace(second=0), pa.timestamp("us")),
        (
            pa.map_(pa.string(), pa.int8()),
            [[("a", 1)], [("a", 1), ("b", 2)]],
            lambda items: items[:1],
            pa.large_list(pa.struct({"_0": pa.large_string(), "_1": pa.int64()})),
        ),
    ],
)
@pytest.mark.parametrize("batch_size", [1, 100])
@pytest.mark.parametrize("is_shuffled", [False, True])
def test_a_changed_column_has_its_inferred_type(
    data_type, values, change, expected_type, batch_size, is_shuffled
):
    table = pa.table({"id": range(12), "x": pa.array([values[0]] * 6 + [values[1]] * 6, data_type)})
    job = read_in_batches(table, batch_size).map(lambda row: copy_row(row) | {"x": change(row["x"])})
    result = (job.sort("id") if is_shuffled else job).run(sequential=True)
    assert repr([row["x"] for row in result]) == repr(list(map(change, table["x"].to_pylist())))
    assert result.to_arrow().schema.field("x").type == expected_type


def test_a_parsed_sparse_column_is_written_with_its_new_type(tmp_path):
    table = pa.table({"x": pa.array([None] * 50_000 + ["1.5"], pa.string())})
    job = raymr.from_arrow(table).map(lambda row: {"x": row["x"] and float(copy_row(row)["x"])})
    for index, (name, prefix) in enumerate(
        [("one part", job), ("two parts", job.filter(lambda row: not row["x"]))]
    ):
        output = tmp_path / name
        (prefix.union(job) if index else prefix).run(raymr.to_parquet(output), sequential=True)
        assert pq.read_table(output)["x"].drop_null() == pa.chunked_array([[1.5]])


def test_a_value_that_a_reducer_computes_has_its_inferred_type():
    table = pa.table({"k": pa.array([1, 1, 2, 2], pa.int8()), "n": pa.array([1, 2, 3, -1], pa.int32())})
    job = raymr.from_arrow(table).reduce(lambda k, rows: {"k": k, "n": sum(r["n"] for r in rows)}, by="k")
    # Each sum occurs in the column, but not in its own group.
    assert job.run(sequential=True).to_arrow().schema == pa.schema({"k": pa.int8(), "n": pa.int64()})


def test_groups_larger_than_the_retention_limit_keep_their_types(monkeypatch):
    for name, size in {"_CHUNK_BYTES": 200, "_FLUSH_BYTES": 500, "_MAX_RETAINED_BYTES": 1000}.items():
        monkeypatch.setattr(f"raymr.operators.group_stream.{name}", size)
    keys = pa.array([int(math.log2(n + 1)) for n in range(1000)], pa.int8())
    table = pa.table({"k": keys, "n": pa.array(range(1000), pa.int16())})
    job = raymr.from_arrow(table).reduce(lambda key, rows: iter(list(rows)[::-1]), by="k").sort("n")
    assert job.run(sequential=True).to_arrow() == table


def test_aggregators_accept_a_typed_column_of_nulls():
    table = pa.table({"x": pa.array([None] * 9 + ["2"], pa.string())})
    job = read_in_batches(table, 3).map(lambda row: {"x": row["x"] and int(copy_row(row)["x"])})
    job = job.aggregate(sum=raymr.Sum("x"), mean=raymr.Mean("x"), max=raymr.Max("x"))
    assert job.run(sequential=True, memory=100).to_list() == [{"sum": 2, "mean": 2.0, "max": 2}]


@pytest.mark.parametrize("vectorize", [True, False])
@pytest.mark.parametrize("batch_size", [5, 100])
def test_column_overwritten_with_none_has_one_type(vectorize, batch_size):
    table = pa.table({"missing": pa.nulls(100), "name": [None] * 10 + ["x"] * 90})
    job = read_in_batches(table, batch_size).map(lambda row: {"name": row["missing"]})
    assert job.run(vectorize=vectorize).to_arrow() == pa.table({"name": pa.nulls(100, pa.string())})


def test_wide_column_overwritten_with_none_takes_no_memory():
    table = pa.table({"vector": pa.array([[0.5] * 1000], pa.list_(pa.float32(), 1000))})
    job = raymr.from_arrow(table).flat_map(lambda row: [{"vector": None}] * 1000)
    assert job.run(sequential=True).to_arrow().nbytes < 10_000
