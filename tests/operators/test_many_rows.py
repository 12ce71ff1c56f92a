"""Enough rows of every type for the kernels that short columns never reach, against DuckDB."""

import random
from decimal import Decimal
from fractions import Fraction

import oracle
import pyarrow as pa
import pytest
from oracle import SCALARS, assert_same, run_query, run_sequentially
from pyarrow import parquet

import raymr
from raymr.data import dictionary
from raymr.operators.aggregate import AggregationTable

ROW_COUNT = 20_000


def make_rows(rng, types):
    """Return random columns of `types`. The last row may hold values that no earlier row has."""
    distinct_rows = oracle.make_table(rng, types, 40)
    return distinct_rows.take([*rng.choices(range(rng.choice([3, 39])), k=ROW_COUNT), 39]).drop_columns("i")


@pytest.mark.parametrize("type_name", SCALARS)
@pytest.mark.parametrize("seed", range(2))
def test_keys_and_extremes(type_name, seed):
    rng = random.Random(f"{type_name}{seed}")
    by = ["a", "b"][: seed + 1]
    rows = make_rows(rng, {"a": type_name, "b": rng.choice(list(SCALARS)), "v": type_name})[1:]
    named = {"n": raymr.Count(), "c": raymr.Count("v"), "lo": raymr.Min("v"), "hi": raymr.Max("v")}
    results = "count(*) n, count(v) c, min(v) lo, max(v) hi"
    for keys in (by, ["b"], []):
        actual = run_sequentially(raymr.from_arrow(rows).aggregate(keys, **named), workers=1).to_arrow()
        assert_same(actual, run_query(f"select {', '.join([*keys, results])} from t group by all", t=rows))
        assert oracle.is_type_preserved(actual["lo"], rows["v"])


@pytest.mark.parametrize("zeros", [(0.0, -0.0), (-0.0, 0.0)])
def test_min_and_max_return_the_first_of_two_signed_zeros(zeros):
    job = raymr.from_arrow(pa.table({"v": zeros * ROW_COUNT})).aggregate(lo=raymr.Min("v"), hi=raymr.Max("v"))
    assert repr(run_sequentially(job).to_list()) == repr([{"lo": zeros[0], "hi": zeros[0]}])


@pytest.mark.parametrize("digits", [3, 14, 18, 19, 30])
@pytest.mark.parametrize("scale", [0, 2, 18])
def test_decimals_of_any_width_sum_and_sort_exactly(digits, scale):
    rng = random.Random(digits)
    values = [
        rng.choice([None, Decimal(f"{rng.randrange(-(10**digits), 10**digits)}e-{scale}")])
        for _ in range(3000)
    ]
    rows = pa.table(
        {"k": [n % 7 for n in range(3000)] + [7], "v": pa.array([*values, None], pa.decimal128(38, scale))}
    )
    job = raymr.from_arrow(rows)
    actual = run_sequentially(
        job.aggregate("k", total=raymr.Sum("v"), mean=raymr.Mean("v")).sort("k")
    ).to_list()
    assert actual.pop() == {"k": 7, "total": None, "mean": None}
    for key, row in enumerate(actual):
        group_values = [Fraction(value) for value in values[key::7] if value is not None]
        assert (row["total"], row["mean"]) == (
            sum(group_values),
            float(sum(group_values) / len(group_values)),
        )
    in_order = [row["v"] for row in run_sequentially(job.sort("v", descending=True))]
    present = sorted((value for value in values if value is not None), reverse=True)
    assert in_order == present + [None] * (len(rows) - len(present))


@pytest.mark.parametrize("descending", [False, True])
def test_sorting_by_a_few_strings_and_then_a_number(descending):
    rng = random.Random(0)
    words = rng.choices([None, *oracle.WORDS], k=2 * ROW_COUNT) + [f"late {n}" for n in range(5000)]
    rows = pa.table({"w": words, "n": rng.choices(range(99), k=len(words)), "i": range(len(words))})
    actual = run_sequentially(
        raymr.from_arrow(rows).sort(["w", "n"], descending=[descending, False]), workers=1
    ).to_arrow()
    assert (
        actual.to_pydict()
        == run_query(f"from t order by w {'desc' * descending} nulls last, n, i", t=rows).to_pydict()
    )


@pytest.mark.parametrize("how", ["inner", "left", "anti"])
def test_joining_on_several_columns(how):
    rng = random.Random(0)
    big = pa.table(
        {
            "a": rng.choices([None, *range(30)], k=ROW_COUNT),
            "b": rng.choices([None, *oracle.WORDS], k=ROW_COUNT),
        }
    )
    small = run_query("select distinct a::tinyint a, b, a + 1 x from t where a < 20 and length(b) < 3", t=big)
    actual = run_sequentially(
        raymr.from_arrow(big).join(raymr.from_arrow(small), ["a", "b"], how=how)
    ).to_arrow()
    assert_same(actual, run_query(f"from big {how} join small using (a, b)", big=big, small=small))


# Parquet's dictionaries

WRITERS = {
    "dictionary": lambda rows, path: parquet.write_table(rows, path),
    "several row groups": lambda rows, path: parquet.write_table(rows, path, row_group_size=ROW_COUNT // 3),
    "categorical": lambda rows, path: parquet.write_table(
        _cast_keys(rows, pa.dictionary(pa.int8(), pa.string())), path
    ),
    "large strings": lambda rows, path: parquet.write_table(_cast_keys(rows, pa.large_string()), path),
    "dictionary that overflows": lambda rows, path: parquet.write_table(
        rows, path, dictionary_pagesize_limit=9
    ),
    "plain": lambda rows, path: parquet.write_table(rows, path, use_dictionary=False),
    "delta": lambda rows, path: parquet.write_table(
        rows, path, use_dictionary=False, column_encoding={"k": "DELTA_BYTE_ARRAY"}
    ),
    "long strings": lambda rows, path: parquet.write_table(_cast_keys(rows, pa.string(), "x" * 99), path),
    "only nulls": lambda rows, path: parquet.write_table(
        rows.set_column(0, "k", pa.nulls(ROW_COUNT, pa.string())), path
    ),
    "no such column": lambda rows, path: parquet.write_table(rows.drop_columns("k"), path),
}


def _cast_keys(rows, type_name, first=None):
    keys = rows["k"].to_pylist()
    return rows.set_column(0, "k", pa.array([first or keys[0], *keys[1:]], type_name))


def make_categorical_table(seed):
    rng = random.Random(seed)
    words = [None, *oracle.WORDS, *(f"{seed} {n}" for n in range(100))]
    return pa.table(
        {"k": rng.choices(words, k=ROW_COUNT), "j": rng.choices("xy", k=ROW_COUNT), "v": range(ROW_COUNT)}
    )


@pytest.fixture
def encoded_batches(monkeypatch):
    """Return a list that records whether the keys of each aggregated batch were dictionary-encoded."""
    seen, add_rows = [], AggregationTable.add_rows

    def record_encoding(self, keyed):
        seen.append(dictionary.decode_dictionary(keyed).type != keyed.type)
        add_rows(self, keyed)

    monkeypatch.setattr(AggregationTable, "add_rows", record_encoding)
    return seen


@pytest.mark.parametrize("writer_name", WRITERS)
def test_files_that_store_their_keys_differently(writer_name, tmp_path, encoded_batches):
    for seed, name in enumerate([writer_name, writer_name, "dictionary"]):
        WRITERS[name](make_categorical_table(seed), tmp_path / f"{seed}.parquet")
    source = raymr.read_parquet(tmp_path, split_size=10**9)
    decoded = run_sequentially(source).to_arrow()
    for by, named, results in [
        (["k"], {"s": raymr.Sum("v")}, "sum(v) s"),
        (["k", "j"], {"hi": raymr.Max("k"), "d": raymr.CountDistinct("j")}, "max(k) hi, count(distinct j) d"),
    ]:
        actual = run_sequentially(source.aggregate(by, **named)).to_arrow()
        assert_same(actual, run_query(f"select {', '.join(by)}, {results} from t group by all", t=decoded))
        assert actual["k"].type == decoded["k"].type
    assert any(encoded_batches)
    assert not (writer_name in ("plain", "delta") and encoded_batches[0])


@pytest.mark.parametrize(
    ("by", "options"),
    [(["k"], {"precombine": False}), (["k"], {"memory": "100KB"}), (["k", "v"], {}), (["k"], {"salt": 3})],
)
def test_dictionary_encoded_keys_give_the_same_result_as_decoded_keys(by, options, tmp_path):
    rows = pa.concat_tables(map(make_categorical_table, range(4)))
    rows = rows.set_column(2, "v", pa.array(range(len(rows))))
    results = []
    for name in ("dictionary", "plain"):
        WRITERS[name](rows, tmp_path / name)
        source = raymr.read_parquet(tmp_path / name, filter=[("j", "=", "x")])
        results.append(run_sequentially(source.aggregate(by, every=raymr.Collect("v")), **options).to_arrow())
    assert results[0] == results[1]
    assert len(results[0]) == len(run_query(f"select distinct {', '.join(by)} from t where j = 'x'", t=rows))


@pytest.mark.parametrize("writer_name", WRITERS)
def test_distinct_of_files_that_store_their_keys_differently(writer_name, tmp_path):
    for seed, name in enumerate([writer_name, "dictionary", writer_name]):
        WRITERS[name](make_categorical_table(seed), tmp_path / f"{seed}.parquet")
    source = raymr.read_parquet(tmp_path, split_size=10**9)
    decoded = run_sequentially(source).to_arrow().select(["k", "j", "v"])
    for columns, by, options in [
        (["j", "k"], None, {}),
        (["k"], None, {"memory": "100KB"}),
        (["k", "v"], None, {}),
        (["k", "j", "v"], ["k", "j"], {}),
    ]:
        expected = {}
        for row in decoded.select(columns).to_pylist():
            expected.setdefault(tuple(row[name] for name in by or columns), row)
        actual = run_sequentially(source.select(*columns).distinct(by), **options).to_arrow()
        assert sorted(actual.to_pylist(), key=repr) == sorted(expected.values(), key=repr)
        assert actual.schema == decoded.select(columns).schema


def test_distinct_keeps_an_extension_type(tmp_path):
    table = pa.table({"document": pa.array(["{}", "{}"], pa.json_())})
    parquet.write_table(table, tmp_path / "t")
    assert run_sequentially(raymr.read_parquet(tmp_path / "t").distinct()).to_arrow() == table[:1]


def test_only_keys_that_a_map_combines_stay_encoded(tmp_path, encoded_batches):
    WRITERS["dictionary"](make_categorical_table(0), tmp_path / "t")
    source = raymr.read_parquet(tmp_path / "t")
    top = run_sequentially(source.aggregate("k", top=raymr.TopK(1, by="v"))).to_arrow()
    assert top["top"].type.value_type["k"].type == pa.string()
    assert not any(encoded_batches)
    run_sequentially(source.aggregate("k", n=raymr.Count()))
    assert any(encoded_batches)


@pytest.mark.parametrize("k", [1, 2, 3, 7, 1500])
@pytest.mark.parametrize("distribution", ["random", "ascending", "tied", "in turn", "text", "one rare group"])
def test_top_k_pruning_keeps_every_top_row(k, distribution):
    rng = random.Random(f"{k} {distribution}")
    count = 20_011
    groups = [row % 6 if distribution == "in turn" else rng.randrange(3) for row in range(count)]
    if distribution == "one rare group":
        groups[rng.randrange(count)] = 9
    make = {
        "ascending": int,
        "tied": lambda _: rng.randrange(3),
        "text": lambda _: f"{rng.random() ** 9:.12f}",
    }
    scores = list(map(make.get(distribution, lambda _: rng.random()), range(count)))
    table = pa.table(
        {"group": groups, "score": scores, "second": rng.choices([1, 2], k=count), "id": range(count)}
    )
    job = raymr.from_arrow(table).aggregate(by="group", top=raymr.TopK(k, by=["score", "second"]))
    ranked = sorted(table.to_pylist(), key=lambda row: (row["score"], row["second"]), reverse=True)
    expected = {group: [row for row in ranked if row["group"] == group][:k] for group in set(groups)}
    assert {row["group"]: row["top"] for row in job.run(sequential=True)} == expected
