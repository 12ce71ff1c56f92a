"""`append=True` and `overwrite="partitions"`."""

import random
from concurrent.futures import ThreadPoolExecutor
from datetime import date
from decimal import Decimal

import duckdb
import polars as pl
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from writing import commit_output, read_source, read_tree, write_parts

import raymr
from raymr import to_csv, to_jsonl, to_parquet, to_text
from raymr.errors import InputError, OutputError

READERS = {to_csv: raymr.read_csv, to_jsonl: raymr.read_jsonl, to_parquet: raymr.read_parquet}


def read_rows(output, path):
    return READERS[output](path).run(sequential=True, progress=False).to_list()


def sort_rows(rows):
    return sorted(rows, key=lambda row: row["n"])


@pytest.mark.parametrize("output", READERS)
@pytest.mark.parametrize("partition_by", [None, "k", ["k", "day"]])
def test_random_jobs_match_a_list_of_rows(output_directory, output, partition_by):
    rng, expected = random.Random(0), []
    columns = [partition_by] if partition_by == "k" else partition_by
    modes = [{"append": True}] * 3 + [{"overwrite": True}] + [{"overwrite": "partitions"}] * 3 * bool(columns)
    for step in range(14):
        rows = [
            {"n": 10 * step + index, "k": rng.choice(["a", "é/ b", "NULL", None]), "day": rng.randint(1, 2)}
            for index in range(rng.choice([0, 1, 4]) if step else 0)
        ]
        options = rng.choice(modes)
        compression = rng.choice([None, "gzip"])
        committed = commit_output(
            output(output_directory, partition_by=partition_by, compression=compression, **options),
            [rows[:2]],
            [rows[2:]],
        )
        if options.get("overwrite") == "partitions":
            keys = [[row[name] for name in columns] for row in rows]
            expected = [row for row in expected if [row[name] for name in columns] not in keys]
        expected = rows if options.get("overwrite") is True else expected + rows
        actual = read_rows(output, output_directory)
        assert (sort_rows(actual) if columns else actual) == expected
        assert sort_rows(read_source(committed.source)) == rows and committed.record_count == len(rows)


def test_append_continues_the_numbering_and_preserves_existing_files(output_directory):
    old_files = write_parts(to_text(output_directory, append=True), [["a"]], [["b"]])
    before = [(file.stat().st_ino, file.stat().st_ctime_ns) for file in old_files]
    assert write_parts(to_text(output_directory, append=True), [["a"]], [["b"]]) == [
        output_directory / "part-00002",
        output_directory / "part-00003",
    ]
    assert [(file.stat().st_ino, file.stat().st_ctime_ns) for file in old_files] == before


def test_concurrent_appends_all_succeed(output_directory):
    with ThreadPoolExecutor(4) as pool:
        list(pool.map(lambda n: write_parts(to_jsonl(output_directory, append=True), [[{"n": n}]]), range(8)))
    assert sort_rows(read_rows(to_jsonl, output_directory)) == [{"n": n} for n in range(8)]


@pytest.mark.parametrize("output", [to_csv, to_parquet])
def test_appended_rows_take_the_existing_columns(output_directory, output):
    write_parts(output(output_directory), [[{"a": 0.5, "b": "x", "c": None}]])
    write_parts(output(output_directory, append=True), [[{"c": 7, "a": 2}]], [])
    expected = [{"a": 0.5, "b": "x", "c": None}, {"a": 2.0, "b": None, "c": 7}]
    assert repr(read_rows(output, output_directory)) == repr(expected)
    with pytest.raises(OutputError, match="column 'c' is string"):
        write_parts(output(output_directory, append=True), [[{"c": "x"}]])


def test_appended_parquet_has_the_types_of_another_tools_files(output_directory):
    output_directory.mkdir()
    duckdb.sql(
        f"COPY (SELECT 1::INT i, 'x' s, 1.5::DECIMAL(5, 2) d, [1::INT] l) "
        f"TO '{output_directory}/data_0.parquet'"
    )
    (file,) = write_parts(
        to_parquet(output_directory, append=True), [[{"i": 2, "s": "y", "d": Decimal("2.5"), "l": [2]}]]
    )
    assert pq.read_schema(file).types == pq.read_schema(output_directory / "data_0.parquet").types


@pytest.mark.parametrize(
    ("output", "old_row", "new_row"),
    [
        *((output, {"a": 1}, {"a": "1"}) for output in (to_csv, to_parquet)),
        *((output, {"a": "1"}, {"a": 1}) for output in (to_csv, to_parquet)),
        *((output, {"a": 1}, {"a": 1, "b": 2}) for output in (to_csv, to_parquet)),
        (to_csv, {"a": date(2024, 1, 1)}, {"a": True}),
        (to_parquet, {"a": 1}, {"a": 1.5}),
        (to_parquet, {"a": Decimal("1.5")}, {"a": Decimal("1.25")}),
        (to_parquet, {"a": {"x": 1}}, {"a": {"y": 1}}),
        (to_parquet, pa.table({"a": pa.array([0.5], pa.float32())}), {"a": 0.1}),
    ],
)
def test_an_incompatible_schema_changes_nothing(tmp_path, output_directory, output, old_row, new_row):
    write_parts(output(output_directory), [old_row if isinstance(old_row, pa.Table) else [old_row]])
    before = read_tree(tmp_path)
    with pytest.raises(OutputError, match="incompatible with the existing files"):
        write_parts(output(output_directory, append=True), [[new_row]])
    assert read_tree(tmp_path) == before


@pytest.mark.parametrize(
    ("old", "new", "new_key", "message"),
    [
        ((to_csv, {}), (to_parquet, {}), 1, "format differs"),
        ((to_text, {}), (to_jsonl, {}), 1, "format differs"),
        ((to_csv, {}), (to_csv, {"partition_by": "k"}), 1, r"partitioned by \[\]"),
        ((to_csv, {"partition_by": "k"}), (to_csv, {}), 1, r"partitioned by \['k'\]"),
        ((to_csv, {"partition_by": ["k", "j"]}), (to_csv, {"partition_by": ["j", "k"]}), 1, "same order"),
        ((to_csv, {"delimiter": ";"}), (to_csv, {}), 1, "incompatible"),
        ((to_csv, {"header": False, "delimiter": ";"}), (to_csv, {"header": False}), 1, "the new rows 3"),
        ((to_parquet, {"partition_by": "k"}), (to_parquet, {"partition_by": "k"}), "1", "incompatible"),
        ((to_jsonl, {"partition_by": "k"}), (to_jsonl, {"partition_by": "k"}), date.max, "k=1 does not"),
    ],
)
def test_an_incompatible_layout_changes_nothing(tmp_path, output_directory, old, new, new_key, message):
    write_parts(old[0](output_directory, **old[1]), [[{"k": 1, "j": 2, "n": 3}]])
    before = read_tree(tmp_path)
    with pytest.raises(OutputError, match=message):
        write_parts(new[0](output_directory, append=True, **new[1]), [[{"k": new_key, "j": 2, "n": 3}]])
    assert read_tree(tmp_path) == before


@pytest.mark.parametrize("output", [to_csv, to_parquet])
@pytest.mark.parametrize("row", [{"n": 1}, {"n": 1, "day": 2}])
def test_an_output_can_be_one_partition_of_a_data_set(output_directory, output, row):
    for rows in ([], [row], [row]):
        write_parts(output(output_directory / "day=2", append=True), [rows])
    assert read_rows(output, output_directory) == [{"n": 1, "day": 2}] * 2


def append_rows(rows, output, path, **options):
    job = raymr.from_items(rows)
    return job.run(output(path, append=True, **options), sequential=True, progress=False)


def test_numbers_with_three_decimals_are_appended_to_a_semicolon_csv(output_directory):
    for value in (1.234, 5.678):
        result = append_rows([{"n": value, "k": "x"}], to_csv, output_directory, delimiter=";")
        assert raymr.read(result).head(sequential=True) == [{"n": value, "k": "x"}]
    assert raymr.read_csv(output_directory, decimal=".").count(sequential=True) == 2


def test_decimal_points_are_not_appended_to_decimal_commas(output_directory):
    output_directory.mkdir()
    (output_directory / "old.csv").write_text("day;n\n01/02/2024;1,5\n")
    with pytest.raises(OutputError, match="decimal commas, but column 'n'"):
        append_rows([{"day": "13/02/2024", "n": 2.5}], to_csv, output_directory, delimiter=";")
    append_rows([{"day": None, "n": 2}], to_csv, output_directory, delimiter=";")
    assert raymr.read_csv(output_directory, columns="n").head(sequential=True) == [{"n": 1.5}, {"n": 2.0}]


def test_rows_without_a_header_are_not_appended_to_files_with_one(output_directory):
    append_rows([{"a": 1, "b": 2}], to_csv, output_directory)
    with pytest.raises(OutputError, match="have a header"):
        append_rows([{"a": 3, "b": 4}], to_csv, output_directory, header=False)
    assert read_rows(to_csv, output_directory) == [{"a": 1, "b": 2}]


def test_an_appended_column_stays_categorical(output_directory):
    output_directory.mkdir()
    old = pl.DataFrame({"c": pl.Series(["a"], dtype=pl.Categorical), "n": [None]})
    old.write_parquet(output_directory / "old.parquet")
    rows = [{"c": None, "n": None}, *({"c": str(n), "n": None} for n in range(300))]
    append_rows(rows, to_parquet, output_directory)
    assert pl.read_parquet(f"{output_directory}/").to_dicts() == [*old.to_dicts(), *rows]
    # The first part has no type for "n", so its file is rewritten.
    job = raymr.from_items([{"c": "y", "n": None}, {"c": "z", "n": 1}], splits=2)
    job.run(to_parquet(output_directory, append=True), sequential=True, progress=False)
    assert [row["c"] for row in read_rows(to_parquet, output_directory)[-3:]] == ["299", "y", "z"]


@pytest.mark.parametrize("output", READERS)
def test_a_partition_value_is_not_taken_for_an_unfinished_upload(output_directory, output):
    rows = [{"n": 1, "k": "x._COPYING_"}]
    append_rows(rows, output, output_directory, partition_by="k")
    assert read_rows(output, output_directory) == rows


@pytest.mark.parametrize("output", [to_csv, to_jsonl])
def test_an_integer_does_not_replace_two_string_partitions(output_directory, output):
    append_rows([{"n": 1, "k": "007"}, {"n": 2, "k": "7"}], output, output_directory, partition_by="k")
    before = read_tree(output_directory)
    replacement = output(output_directory, overwrite="partitions", partition_by="k")
    with pytest.raises(OutputError, match="k=007 and k=7 are equal as integers"):
        raymr.from_items([{"n": 3, "k": 7}]).run(replacement, sequential=True, progress=False)
    assert read_tree(output_directory) == before


def test_csv_files_that_store_their_partition_column_are_not_appended_to(output_directory):
    write_parts(to_csv(output_directory / "day=2"), [[{"day": 2, "n": 1}]])
    with pytest.raises(OutputError, match="also store the partition column 'day'"):
        write_parts(to_csv(output_directory, append=True, partition_by="day"), [[{"day": 3, "n": 1}]])


def test_a_delta_table_is_not_appended_to(output_directory):
    write_parts(to_parquet(output_directory), [[{"n": 1}]])
    (output_directory / "_delta_log").mkdir()
    with pytest.raises(InputError, match="Delta Lake"):
        write_parts(to_parquet(output_directory, append=True), [[{"n": 2}]])


def create_partition(output_directory, name):
    (output_directory / name).mkdir(parents=True)
    for file_name in ("data.json", ".data.json.crc"):
        (output_directory / name / file_name).write_text('{"n": 0}\n')


@pytest.mark.parametrize(
    ("old_name", "value", "new_name"),
    [
        ("k=S%C3%A3o%20Paulo", "São Paulo", "k=São%20Paulo"),
        ("k=São Paulo", "São Paulo", "k=São%20Paulo"),
        ("k=01", 1, "k=1"),
        ("k=1.50", Decimal("1.5"), "k=1.5"),
        ("k=True", True, "k=true"),
    ],
)
def test_partitions_are_matched_by_value(output_directory, old_name, value, new_name):
    create_partition(output_directory, old_name)
    write_parts(to_jsonl(output_directory, "partitions", partition_by="k"), [[{"n": 1, "k": value}]])
    assert sorted(read_tree(output_directory)) == ["_SUCCESS", new_name, f"{new_name}/part-00000.jsonl"]


@pytest.mark.parametrize("value", [None, "NULL"])
def test_an_ambiguous_null_partition_is_not_replaced(output_directory, value):
    create_partition(output_directory, "k=NULL")
    write_parts(to_jsonl(output_directory, "partitions", partition_by="k"), [[{"n": 1, "k": "a"}]])
    with pytest.raises(OutputError, match="ambiguous"):
        write_parts(
            to_jsonl(output_directory, "partitions", partition_by="k"),
            [[{"n": 1, "k": value}, {"n": 1, "k": "a"}]],
        )


def test_a_linked_partition_is_not_replaced(tmp_path, output_directory):
    create_partition(tmp_path, "other")
    output_directory.mkdir()
    (output_directory / "k=1").symlink_to(tmp_path / "other")
    with pytest.raises(OutputError, match="symbolic link"):
        write_parts(to_jsonl(output_directory, "partitions", partition_by="k"), [[{"n": 1, "k": 1}]])


def test_jobs_append_and_replace_partitions(output_directory, run):
    def run_day(day, count, **options):
        job = raymr.from_items(range(count), splits=2).map(lambda n: {"n": 10 * day + n, "day": day})
        run(job, to_parquet(output_directory, partition_by="day", **options))

    run_day(1, 2, append=True)
    run_day(2, 3, append=True)
    run_day(2, 1, overwrite="partitions")
    assert [row["n"] for row in read_rows(to_parquet, output_directory)] == [10, 11, 20]
