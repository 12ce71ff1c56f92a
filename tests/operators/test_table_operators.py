"""Tables passed to and from user functions and other libraries, and conversions between record types."""

import gc

import duckdb
import oracle
import pandas as pd
import polars as pl
import pyarrow as pa
import pyarrow.compute as pc
import pytest
from oracle import assert_same, run_query, run_sequentially

import raymr

TABLE = pa.table({"k": ["a", "b", None, "a"] * 5, "n": range(20), "x": [0.5, None] * 10})
ROWS = TABLE.to_pylist()


@pytest.mark.parametrize(
    "convert",
    [
        pa.table,
        pa.Table.to_reader,
        pa.Table.to_pandas,
        pl.from_arrow,
        duckdb.from_arrow,
        lambda t: run_sequentially(raymr.from_arrow(t)),
    ],
)
def test_from_arrow(convert):
    job = raymr.from_arrow(convert(TABLE))
    assert run_sequentially(job).to_list() == run_sequentially(job).to_list() == ROWS
    assert (
        run_sequentially(raymr.from_arrow(convert(TABLE[:0]))).to_arrow().column_names == TABLE.column_names
    )


def test_categories_and_a_named_index():
    frame = pd.DataFrame({"c": pd.Categorical(["z", "a"], ["z", "a"])}, pd.Index([7, 8], name="id"))
    assert run_sequentially(raymr.from_arrow(frame).sort("c")).to_list() == [
        {"c": "a", "id": 8},
        {"c": "z", "id": 7},
    ]
    frame = pl.DataFrame(
        {"c": ["z", "a"], "l": [["x"], None]}, {"c": pl.Categorical, "l": pl.List(pl.String)}
    )
    assert run_sequentially(raymr.from_arrow(frame).sort("c")).to_list() == frame.to_dicts()[::-1]


@pytest.mark.parametrize(
    "data", [pd.DataFrame({"a": [1, "x"]}), pd.DataFrame([[1, 2]], columns=["a", "a"]), pl.Series([1]), [1]]
)
def test_data_that_is_not_a_table_is_rejected(data):
    with pytest.raises(raymr.Error):
        raymr.from_arrow(data)
    with pytest.raises(raymr.Error):
        run_sequentially(raymr.from_arrow(TABLE).map_batches(lambda _: data))


@pytest.mark.parametrize(
    "column",
    [
        pa.array([2, 1], pa.decimal32(5, 2)),
        pa.array([2, 1], pa.decimal64(12, 2)),
        pa.array([["b"], ["a"]], pa.list_view(pa.string_view())),
        pa.array([[("b", 1)], [("a", 1)]], pa.map_(pa.string_view(), pa.int8())),
        pc.run_end_encode(pa.array(["b", "a"])),
    ],
)
def test_rare_arrow_layouts(column):
    table = pa.table({"c": column})
    assert run_sequentially(raymr.from_arrow(table).sort("c")).to_list() == table.to_pylist()[::-1]


def test_widths_may_differ_within_a_column():
    narrow, wide = (
        raymr.from_arrow(pa.table({"n": pa.array([1], data_type)})) for data_type in ("int8", "int64")
    )
    assert run_sequentially(narrow.union(wide).aggregate("n", c=raymr.Count())).to_arrow() == pa.table(
        {"n": [1], "c": [2]}
    )


@pytest.mark.parametrize("is_enabled", [False, True])
def test_converting_a_result_restores_the_garbage_collector(is_enabled):
    result = run_sequentially(raymr.from_items([([1], 2)]))
    (gc.enable if is_enabled else gc.disable)()
    try:
        assert result.to_list() == [([1], 2)]
        with pytest.raises(raymr.RecordError, match="cannot use these keys"):
            result.to_dict()
        assert gc.isenabled() == is_enabled
    finally:
        gc.enable()


def test_other_libraries_accept_a_result():
    result = run_sequentially(raymr.from_arrow(TABLE))
    assert pl.DataFrame(result).to_dicts() == ROWS
    assert duckdb.sql("select sum(n) from result").fetchall() == [(190,)]
    assert result.to_pandas().equals(TABLE.to_pandas())


@pytest.mark.parametrize(
    "fn",
    [
        lambda table: table.filter(pc.field("n") > 12),
        lambda table: table.to_pandas().query("n > 12"),
        lambda table: pl.from_arrow(table).filter(pl.col("n") > 12),
        lambda table: duckdb.connect().from_arrow(table).filter("n > 12"),
        lambda table: iter(table.filter(pc.field("n") > 12).to_batches(1)),
    ],
)
def test_map_batches(fn):
    assert run_sequentially(raymr.from_items(ROWS, splits=3).map_batches(fn)).to_list() == ROWS[13:]


def test_batch_size():
    job = raymr.from_items(ROWS, splits=1).map(dict).map_batches(lambda t: pa.table({"n": [len(t)]}), 6)
    assert [row["n"] for row in run_sequentially(job)] == [6, 6, 6, 2]


def test_a_column_has_its_type_in_every_batch():
    job = raymr.from_arrow(TABLE).map_batches(lambda t: pa.table({"t": [str(t["x"].type)]}), batch_size=1)
    assert {row["t"] for row in run_sequentially(job)} == {"double"}


@pytest.mark.parametrize("memory", [100, "512MB"])
def test_map_groups_and_reduce_by(memory):
    job = raymr.from_arrow(TABLE)
    groups = {key: [row for row in ROWS if row["k"] == key] for key in ("a", "b", None)}
    assert (
        run_sequentially(job.map_groups(lambda k, t: (k, t.to_pylist()), by="k"), memory=memory).to_dict()
        == groups
    )
    firsts = run_sequentially(
        job.map_groups(lambda k, t: t.to_pandas().head(1), by=["k", "x"]).sort("n"), memory=memory
    )
    assert firsts.to_list() == ROWS[:4]
    backwards = job.reduce(lambda k, rows: (k, list(rows)[::-1]), by="k", order_by="n", descending=True)
    assert run_sequentially(backwards, memory=memory).to_dict() == groups
    assert run_sequentially(job.reduce(raymr.Max("n"), by=["k"]), memory=memory).to_dict() == {
        ("a",): 19,
        ("b",): 17,
        (None,): 18,
    }


def test_rows_pairs_and_values_convert():
    pairs = raymr.from_items([("a", 1), ("b", 5), ("a", 2)])
    totals = [{"key": "b", "total": 5}, {"key": "a", "total": 3}]
    assert (
        run_sequentially(pairs.aggregate("key", total=raymr.Sum()).sort("total", descending=True)).to_list()
        == totals
    )
    assert run_sequentially(pairs.map_batches(lambda table: table).reduce(raymr.Sum())).to_dict() == {
        "a": 3,
        "b": 5,
    }
    assert run_sequentially(pairs.sort("value")).to_arrow().to_pydict() == {
        "key": list("aab"),
        "value": [1, 2, 5],
    }
    assert run_sequentially(pairs.join(raymr.from_items(["b"]), "key", "value")).to_list() == [
        {"key": "b", "value": 5}
    ]
    assert run_sequentially(
        raymr.from_items([1, 2]).aggregate(a=raymr.Sum(), b=raymr.Max("value"))
    ).to_list() == [{"a": 3, "b": 2}]
    with pytest.raises(raymr.Error, match="by="):
        run_sequentially(raymr.from_arrow(TABLE).reduce(raymr.Count()))


def test_head_reads_only_the_required_input(tmp_path):
    (tmp_path / "a.csv").write_text("n\n1\n2\n")
    (tmp_path / "b.csv").write_text("n\n3\n4,4\n5\n6\n")
    assert raymr.read_csv(tmp_path, split_size=4096).head(2) == [{"n": 1}, {"n": 2}]
    assert raymr.from_arrow(TABLE).sort("n", descending=True).head(3, sequential=True) == ROWS[:-4:-1]


def test_a_loop_with_a_broadcast_value(run):
    result = run(raymr.from_arrow(TABLE))
    for _ in range(2):
        step = raymr.broadcast({"a": 1})
        result = run(
            raymr.read(result).map(lambda row, by=step: row | {"n": row["n"] + by.value.get(row["k"], 0)})
        )
    assert [row["n"] for row in result] == [row["n"] + 2 * (row["k"] == "a") for row in ROWS]


@pytest.mark.parametrize("memory", [4000, "512MB"])
def test_a_report_from_files_to_files(run, tmp_path, memory):
    (tmp_path / "sales.csv").write_text("sku,n\n" + "".join(f"0{n * n % 701},{n}\n" for n in range(2000)))
    shops = pa.table({"sku": [f"0{n}" for n in range(600)], "shop": [n % 7 for n in range(600)]})
    sales = raymr.read_csv(tmp_path / "sales.csv", split_size=5000)
    job = sales.join(raymr.from_arrow(shops), "sku", how="left")
    job = job.aggregate("shop", total=raymr.Sum("n"), skus=raymr.CountDistinct("sku")).sort("total")
    result = run(job, raymr.to_parquet(tmp_path / "out"), memory=memory)
    assert any("broadcast" in name for name in oracle.get_stage_names(result)) == (memory == "512MB")
    query = f"""select shop, sum(n) total, count(distinct sku) skus
        from read_csv('{tmp_path}/sales.csv', types={{sku: text}}) left join shops using (sku)
        group by shop order by total"""
    assert_same(run_query(f"from '{tmp_path}/out/*.parquet'"), run_query(query, shops=shops), ordered=True)


def test_many_small_groups_each_get_their_rows_and_may_give_other_columns(run):
    def summarize_group(key, table):
        if key % 50 == 0:
            return pa.record_batch({"key": [key], "ids": [table["id"].to_pylist()], "round": [True]})
        return pa.table({"key": [key], "ids": [table["id"].to_pylist()]})

    rows = raymr.from_arrow(pa.table({"id": range(3000), "key": [id % 700 for id in range(3000)]}))
    actual = run(rows.map_groups(summarize_group, by="key")).to_list()
    assert sorted(actual, key=lambda row: row["key"]) == [
        {"key": key, "ids": list(range(key, 3000, 700))} | ({} if key % 50 else {"round": True})
        for key in range(700)
    ]


def test_groups_may_give_rows_with_no_columns(run):
    rows = raymr.from_arrow(pa.table({"key": [1, 1, 2, 3]}))
    assert run(rows.map_groups(lambda key, table: table.select([]), by="key")).to_list() == [{}] * 4
