"""A seeded differential fuzzer: random functions on hostile columns, vectorized and interpreted.

A case is one function applied to one record. For a long run:

    python -m tests.vectorize.fuzzer --cases 1000000 --seed 1
"""

import argparse
import copy
import random
import warnings
from collections import Counter

import pyarrow as pa

from raymr.data import codec
from raymr.io.formats.parquet.row_filter import evaluate_filter
from raymr.vectorize.analysis import analyze_function
from raymr.vectorize.chain import VectorizedChain
from raymr.vectorize.predicates import derive_predicate
from raymr.vectorize.translation.translator import translate_function
from raymr.vectorize.type_inference import UNKNOWN, TypeInference, describe_row
from raymr.vectorize.vectors import BatchTooLargeError
from tests.vectorize.edge_values import generate_rows
from tests.vectorize.function_grammar import NAMESPACE, FunctionGenerator

RECORDS_PER_FUNCTION = 40


def interpret(fn, role, record):
    """Return the outputs for `record`, as a job with `vectorize=False` computes them."""
    result = fn(record := copy.deepcopy(record))
    if role == "filter":
        return [record] * bool(result)
    is_flattened = role == "flat_map" or hasattr(result, "__next__")
    return list(map(copy.deepcopy, result)) if is_flattened else [result]


def has_static_type(value, static_type):
    if static_type.value_type is object or value is None:
        return static_type.value_type is object or static_type.is_nullable
    if type(value) is not static_type.value_type:
        return False
    if type(value) is list:
        return all(has_static_type(item, static_type.components[None]) for item in value)
    return all(has_static_type(value[key], each) for key, each in static_type.components.items())


def check_columns(fn, role, analysis, record, outputs):
    """Assert that unread columns affect nothing, and that `analysis` has the keys of `outputs`."""
    unread = record.keys() - analysis.read_columns - {*(analysis.output_columns or ())}
    pruned_outputs = interpret(
        fn, role, {name: value for name, value in record.items() if name not in unread}
    )
    if not analysis.passes_row:
        assert repr(pruned_outputs) == repr(outputs), analysis
    assert len(pruned_outputs) == len(outputs), analysis
    for output in outputs if analysis.output_columns is not None else ():
        assert list(output) == list((record if analysis.passes_row else {}) | analysis.output_columns), (
            analysis
        )
        for name, source in analysis.output_columns.items():
            assert source is None or repr(output[name]) == repr(record[source]), analysis


def compare_function(fn, role, array, totals):
    """Assert that every record that is not rejected has the interpreter's outputs."""
    program = translate_function(fn, role)
    if isinstance(program, str):
        assert "could not be analyzed" not in program, program
        totals["interpreted functions"] += 1
        return
    try:
        result = VectorizedChain([program]).evaluate(array)
        outputs = codec.decode(result.to_arrow())
    except BatchTooLargeError:
        return
    except codec.OutOfRangeError as error:
        raise AssertionError("expected: the row is rejected, as Python raises OverflowError") from error
    actual = [[] for _ in range(len(array))]
    for row, output in zip(result.source_rows.tolist(), outputs, strict=True):
        actual[row].append(output)
    assert sorted(result.source_rows) == list(result.source_rows)
    rejected_rows = set(result.rejected_rows.tolist())
    totals.update({"functions": 1, "cases": len(array), "rejected": len(rejected_rows)})
    analysis = analyze_function(fn, role)
    columns = {field.name: field.type for field in array.type} if codec.is_row(array.type) else {}
    output_type = (
        TypeInference(program, describe_row(columns) if columns else UNKNOWN).get_output_type()
        if role != "filter"
        else UNKNOWN
    )
    predicate = derive_predicate([program], columns) if columns and role == "filter" else None
    is_kept = (
        evaluate_filter(predicate.expression, pa.record_batch(array.flatten(), list(columns))).to_pylist()
        if predicate
        else None
    )
    for row, record in enumerate(codec.decode(array)):
        try:
            expected_outputs = interpret(fn, role, record)
            expected = repr(expected_outputs)
        except Exception as error:
            expected_outputs, expected = [], f"raises {error!r}"
        assert all(has_static_type(each, output_type) for each in expected_outputs), (
            f"{expected}: {output_type}"
        )
        if columns and analysis.read_columns is not None and not expected.startswith("raises"):
            check_columns(fn, role, analysis, record, expected_outputs)
        if is_kept and not is_kept[row]:
            totals["ruled out by a predicate"] += 1
            assert expected == "[]", f"{record}\n{predicate}\nexpected: {expected}"
        if row in rejected_rows:
            totals["rejected without an error"] += not expected.startswith("raises")
        else:
            assert repr(actual[row]) == expected, f"{record}\nactual:   {actual[row]}\nexpected: {expected}"


def run_fuzzer(seed, case_count):
    """Compare at least `case_count` cases, and return the totals."""
    rng, totals = random.Random(seed), Counter()
    while totals["cases"] < case_count:
        array = generate_rows(rng, RECORDS_PER_FUNCTION)
        for _ in range(10):
            role, source = FunctionGenerator(rng).generate_function()
            namespace = dict(NAMESPACE)
            with warnings.catch_warnings(action="ignore", category=SyntaxWarning):
                exec(compile(source, "<fuzzer>", "exec"), namespace)
            try:
                compare_function(namespace["fn"], role, array, totals)
            except Exception as error:
                error.add_note(f"Seed {seed}, role {role}:\n{source}")
                raise
    return totals


if __name__ == "__main__":
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("--cases", type=int, default=1_000_000)
    parser.add_argument("--seed", type=int, default=1)
    arguments = parser.parse_args()
    print(dict(run_fuzzer(arguments.seed, arguments.cases)))
