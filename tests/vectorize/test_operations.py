"""Kernels on random Unicode text, lists of floats and timestamps, against the interpreter."""

import math
import random
import re
import tracemalloc
from collections import Counter
from datetime import datetime, timedelta, timezone

import pyarrow as pa
import pytest

from raymr.vectorize.chain import VectorizedChain
from raymr.vectorize.translation.translator import translate_function
from tests.vectorize import fuzzer
from tests.vectorize.test_analysis import define_function

ALPHABETS = ["aB1 ,'_", "aB1 ,'_\n\0", "aB1 ,'éÉßİǅΣσſK٣\u2003\u0301😀", "Σα, ", "é😀\0"]
PATTERNS = [r"\w+", r"\W", r"\W+", r"\b\w+\b", r"[^a-z\s]", "[a-zé']+", r"\s", r"\d+", "é", r"a\d|,", ""]
EXPRESSIONS = [
    *(f"row.{name}()" for name in ("lower", "upper", "title", "swapcase", "casefold", "capitalize")),
    *("row[1:-1]", "row[-3:]", "row[2] if len(row) > 2 else ''", "list(row)", "[w[:1] for w in row.split()]"),
    *("row.partition(',')", "row.rpartition(' ')", "row.rsplit(',')", "row.rsplit(' ', 2)"),
    "row.translate({97: 'éé', 233: None, 49: '\\0'})",
    *(f"re.{name}({pattern!r}, row, flags=re.I)" for name in ("findall", "split") for pattern in PATTERNS),
    *(f"re.sub({pattern!r}, '-', row)" for pattern in PATTERNS),
    *(
        f"{result} if (m := re.{name}(r'(?P<word>\\w*)(?P<rest>[ ,].*)?', row)) {test} else None"
        for name, test in (("search", "is not None"), ("match", ""), ("fullmatch", ""))
        for result in ("m[0]", "m.group()", "m['rest']", "m.group(2, 'word')", "m.groups()", "m.groupdict()")
    ),
    "row[:1].isalpha() and not re.search('[0-9]', row, re.I)",
]


@pytest.mark.parametrize("expression", EXPRESSIONS)
def test_string_kernel_agrees_with_python(expression):
    rng, totals = random.Random(expression), Counter()
    fn = define_function(f"lambda row: {expression}", re=re)
    for alphabet in ALPHABETS:
        strings = ["".join(rng.choices(alphabet, k=rng.choice([0, 1, 2, 5, 70]))) for _ in range(60)]
        fuzzer.compare_function(fn, "map", pa.array(strings)[3:], totals)
    assert (totals["functions"], totals["rejected"]) == (len(ALPHABETS), 0)


@pytest.mark.parametrize(
    "expression",
    [
        "sum(row)",
        "any(row)",
        "min(row + [1.0])",
        "max(row + [-1.0])",
        "row and row.index(max(row))",
        "0.0 in row",
    ],
)
@pytest.mark.parametrize("special_values", [[0.0], [0.0, -0.0, 1e308, -1e308, math.inf], [math.nan]])
def test_reduction_of_floats_agrees_with_python(expression, special_values):
    rng, totals = random.Random(expression), Counter()
    values = [rng.uniform(-1, 1) * 10 ** rng.randint(-20, 20) for _ in range(20)] + special_values
    lists = [rng.choices(values, k=rng.randrange(12)) for _ in range(500)]
    fuzzer.compare_function(define_function(f"lambda row: {expression}"), "map", pa.array(lists)[3:], totals)
    assert totals["functions"] == 1
    assert totals["rejected"] <= sum(any(map(math.isnan, each)) for each in lists)


@pytest.mark.parametrize(
    "data_type", [pa.timestamp("ns"), *(pa.timestamp(unit, "UTC") for unit in ("ms", "us", "ns"))]
)
@pytest.mark.parametrize(
    "expression",
    [
        "row.year, row.month, row.day, row.hour, row.minute, row.second, row.microsecond",
        "row.date(), row.weekday(), row.isoweekday()",
        "row < start, row <= start, row == start, start < row, start != row",
    ],
)
def test_timestamp_kernel_agrees_with_python(data_type, expression):
    rng, totals = random.Random(expression), Counter()
    start = (
        datetime(1970, 1, 1, 2, tzinfo=timezone(timedelta(hours=2))) if data_type.tz else datetime(1970, 1, 1)
    )
    ticks = [*range(-5, 5), *(rng.randrange(-(10**13), 10**13) for _ in range(200))]
    if data_type.unit == "ns":
        ticks = [*(1000 * each for each in ticks), 1]
    fn = define_function(f"lambda row: ({expression})", start=start)
    fuzzer.compare_function(fn, "map", pa.array(ticks, data_type)[3:], totals)
    assert (totals["functions"], totals["rejected"]) == (1, data_type.unit == "ns")


def test_pattern_is_not_applied_to_a_dictionary_entry_that_a_condition_excludes(monkeypatch):
    fn = define_function("lambda row: re.sub('(a+)+$', '', row) if len(row) < 10 else ''", re=re)
    chain, arguments = VectorizedChain([translate_function(fn, "map")]), []
    monkeypatch.setattr(re, "sub", lambda pattern, text, string, flags: arguments.append(string) or string)
    result = chain.evaluate(pa.array(["ab"] * 99 + ["a" * 20]).dictionary_encode())
    assert (arguments, result.to_arrow().to_pylist()) == (["ab"], ["ab"] * 99 + [""])


def test_a_group_that_a_loop_reads_is_not_copied_for_each_iteration():
    fn = define_function(
        "lambda row: [len(m[1]) for m in [re.match('a(.*)', row)] for word in row.split()]", re=re
    )
    chain, line = VectorizedChain([translate_function(fn, "map")]), "ab " * 5000
    tracemalloc.start()
    try:
        result = chain.evaluate(pa.array([line, line])).to_arrow()
        _, peak_bytes = tracemalloc.get_traced_memory()
    finally:
        tracemalloc.stop()
    assert result.to_pylist() == [fn(line)] * 2
    assert peak_bytes < 5000 * len(line) // 10
