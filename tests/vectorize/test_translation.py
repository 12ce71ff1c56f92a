"""Which functions are translated, and that the others are interpreted with a reason."""

import importlib.util
import random
import re
import sys
import types
from collections import Counter

import pytest

import raymr
from raymr.data import codec
from raymr.runtime.functions import SerializedFunction
from raymr.vectorize import ir
from raymr.vectorize.analysis import analyze_function
from raymr.vectorize.chain import VectorizedChain
from raymr.vectorize.translation.translator import translate_function
from tests.vectorize import fuzzer
from tests.vectorize.test_analysis import define_function
from tests.vectorize.tutorial_mappers import MAPPERS


def evaluate(fn, records):
    result = VectorizedChain([translate_function(fn, "map")]).evaluate(codec.encode(records))
    assert not len(result.rejected_rows)
    return codec.decode(result.to_arrow())


class Loud(set):
    def __contains__(self, item):
        return print(item)


@pytest.mark.parametrize(
    ("source", "construct"),
    [
        ("print(row)", "`print`"),
        ("return random.random()", "`random.random`"),
        ("raymr.count('rows')", "`raymr.count`"),
        ("return raymr.task().index", "`raymr.task`"),
        ("global total\ntotal = row", "global"),
        ("seen.add(row)", ".add()"),
        ("items.append(row)", "did not create"),
        ("cache[row] = 1", "did not create"),
        ("alias = items\nalias += [row]\nreturn items[0]", "captured list"),
        ("alias = items if row else []\nalias.append(1)", "did not create"),
        ("return counts[row]", "`counts`"),
        ("return row in loud", "`loud`"),
        ("return next(iterator)", "`next`"),
        ("return len(row)", "`len`"),
        ("try: return int(row)\nexcept ValueError: print(row)", "`print`"),
        ("try: return row in items and int(row)\nexcept ValueError: items.append(row)", "captured list"),
        ("while row: row -= 1", "while"),
        ("last = None\nfor item in row:\n  yield last\n  last = item", "`last`"),
        ("out = []\nfor item in row:\n  if item: yield item in out\n  else: out.append(item)", "list"),
        ("items = (item for item in row)\nreturn sum(items), sum(items)", "more than once"),
        ("out = {'a': 1}\nyield out\nout['a'] = 2", "in use elsewhere"),
        ("total = 0\nfor item in row:\n  total += item\n  yield total", "`total`"),
        ("total = 0\nfor item in row:\n  total += item\n  other = total\n  other += 1", "`total`"),
        ("return row is items", "`is`"),
        ("return re.findall('(a)(b)', row)", "`re.findall`"),
        ("return re.findall(row, row)", "regular expression"),
        ("return re.split('(a)|b', row)", "`re.split`"),
        ("return re.sub('a', print, row)", "`print`"),
        ("return re.split(',', row, maxsplit=1)", "`re.split`"),
        ("return re.compile('a+').findall(row, 1)", "`re.findall`"),
        ("return any(re.match('a+', word) for word in row.split())", "that `any` may skip"),
        ("return all(map(re.compile('a+').findall, row.split()))", "that `all` may skip"),
        ("return re.compile('a+').finditer(row)", "`re.finditer`"),
    ],
)
def test_side_effects_and_shadowed_names_are_interpreted(source, construct):
    captured = {
        "seen": set(),
        "items": [],
        "cache": {},
        "counts": Counter(),
        "loud": Loud(),
        "iterator": iter([]),
    }
    fn = define_function(source, random=random, re=re, raymr=raymr, len=print, **captured)
    assert construct in analyze_function(fn).interpreted_reason


def test_reason_has_the_line():
    fn = define_function("value = row + 1\nreturn hash(value)")
    assert analyze_function(fn).interpreted_reason == "the call to `hash` (line 3 of fn)"


def test_analysis_builds_no_large_constant():
    program = translate_function(lambda row, size=1 << 20: "x" * size, "map")
    assert len(program.statements) == 1


def test_each_condition_is_computed_once():
    program = translate_function(lambda x: x != 7 and 1 < x < 9 and 2 <= x < 8, "filter")
    operations = Counter(statement.operation for statement in program.statements)
    assert (operations[ir.conjoin], operations.total()) == (4, 9)


def test_names_mean_what_the_function_sees():
    assert evaluate(define_function("lambda row: len(row)", len=lambda text: text + "!"), ["a"]) == ["a!"]
    assert evaluate(define_function("lambda row: int(row)", __builtins__={"int": float}), ["1"]) == [1.0]
    assert evaluate(define_function("lambda row: any(c for c in row)", any="-".join), ["ab"]) == ["a-b"]


def test_stale_source_file_is_never_read(tmp_path):
    (path := tmp_path / "edited.py").write_text("def fn(row):\n    return row + 1\n")
    specification = importlib.util.spec_from_file_location("edited", path)
    specification.loader.exec_module(module := importlib.util.module_from_spec(specification))
    path.write_text("def fn(row):\n    return row + 2\n")
    assert evaluate(module.fn, [1]) == [2]


def test_mutable_state_of_an_imported_module_is_interpreted(monkeypatch):
    monkeypatch.setitem(sys.modules, "installed", module := types.ModuleType("installed"))
    exec("SEEN = set()\ndef fn(row): return row in SEEN", vars(module))
    assert "imported module" in translate_function(module.fn, "filter")


def test_tutorial_mappers():
    totals = Counter()
    for fn, role, records in MAPPERS:
        snapshot = SerializedFunction.from_function(fn, role).load()
        fuzzer.compare_function(snapshot, role, codec.encode(records), totals)
    assert (len(MAPPERS), totals["functions"]) == (40, 33)
    assert totals["rejected"] == 1  # The header line, for which `skip_malformed` catches an error.
