"""The hash table, the hash join, partitioning and gathering, against dicts and lists."""

import gc
import random
import weakref

import numpy as np
import pyarrow as pa
import pytest

from raymr.data import buffers, codec
from raymr.kernels.hash_table import HashTable
from raymr.kernels.key_table import KeyTable
from raymr.kernels.partition import partition_array, partition_rows
from raymr.kernels.take import take_rows
from raymr.shuffle.matches import BuildTable


@pytest.mark.parametrize("width", [1, 2, 3, 5])
def test_a_hash_table_grows_and_finds_keys_as_a_dict_does(width):
    random = np.random.default_rng(width)
    table, expected = HashTable(width), {}
    for row_count in (0, 1, 50, 9000, 70_000, 3000):
        words = random.integers(int(200_000 ** (1 / width)) + 1, size=(row_count, width), dtype="u8") << 40
        keys, codes = list(map(tuple, words.tolist())), np.empty(row_count, np.intp)
        table.find(words.ravel(), codes)
        assert codes.tolist() == [expected.get(key, -1) for key in keys]
        known_count = len(expected)
        new_rows = table.insert(words.ravel(), codes)
        assert codes.tolist() == [expected.setdefault(key, len(expected)) for key in keys]
        assert [keys[row] for row in new_rows] == list(expected)[known_count:]


@pytest.mark.parametrize(("row_count", "bucket_count"), [(0, 0), (0, 3), (1, 1), (5000, 7), (50, 900)])
def test_partitioning_is_stable(row_count, bucket_count):
    buckets = np.random.default_rng(0).integers(bucket_count, size=row_count)
    indices, offsets = partition_rows(buckets, bucket_count)
    assert indices.tolist() == sorted(range(row_count), key=buckets.__getitem__)
    assert offsets.tolist() == [sum(buckets < bucket) for bucket in range(bucket_count + 1)]


@pytest.mark.parametrize("start", [0, -(2**63), 2**63 - 1, 2**64 - 1, 2**63 + 300])
@pytest.mark.parametrize("step", [-40, 0, 40, 5000, 50_000])
def test_integer_keys_keep_their_codes_as_their_range_moves(start, step):
    rng = random.Random(step)
    data_type, low, high = (
        (pa.uint64(), 0, 2**64 - 1) if start >= 2**63 else (pa.int64(), -(2**63), 2**63 - 1)
    )
    table, expected = KeyTable(pa.array([], data_type)), {}
    for index in range(20):
        keys = [min(max(start + index * step + rng.randrange(-50, 50), low), high) for _ in range(30)]
        probes = [*keys, low, high, 0]
        assert table.find(pa.array(probes, data_type)).tolist() == [expected.get(key, -1) for key in probes]
        codes, _ = table.insert(pa.array([0, *keys], data_type)[1:])
        assert codes.tolist() == [expected.setdefault(key, len(expected)) for key in keys]


def make_text(rng, max_length):
    """Return a string whose suffix may resemble padding or the length byte."""
    length = rng.choice([0, 1, 6, 7, 8, 15, 16, 63, 64, 256, 263])
    return ("a" * min(length, max_length) + rng.choice(["", "\0", "\7", "b"]))[:max_length]


@pytest.mark.parametrize("seed", range(60))
def test_build_keys_match_as_in_a_dict(seed):
    rng = random.Random(seed)
    if seed % 2:
        types = rng.choice([(pa.string(), pa.large_string()), (pa.binary(),), (pa.string(), pa.binary())])
        makers = [
            lambda max_length=max_length: make_text(rng, max_length)
            for max_length in (rng.choice([0, 7, 15, 63, 300]), 300)
        ]
    else:
        types = (pa.int8(), pa.int64(), pa.float64())
        makers = [lambda: rng.randrange(-20, 20)] * 2
    build, probe = (
        pa.array(
            [None if rng.random() < nulls else make() for _ in range(rng.choice([3, 6, 80, 80]))],
            rng.choice(types),
        )[3:]
        for make, nulls in zip(makers, (rng.choice([0, 0, 0.1]), 0.1))
    )
    wrapped = (lambda keys: codec.make_tuples([keys])) if rng.random() < 0.5 else (lambda keys: keys)
    matches = BuildTable(codec.make_tuples([wrapped(build), build])).probe(
        wrapped(probe), [buffers.to_mask(probe.is_null())]
    )
    actual = [
        pair
        for rows, probe_rows in matches.iter_pairs(50)
        for pair in zip(rows, np.arange(len(probe))[probe_rows])
    ]
    expected = [
        (a, b)
        for b, key in enumerate(probe.to_pylist())
        for a, build_key in enumerate(build.to_pylist())
        if key is not None and build_key == key
    ]
    assert actual == expected
    assert set(np.flatnonzero(matches.get_build_mask())) == {a for a, _ in expected}
    assert set(np.flatnonzero(matches.get_probe_mask())) == {b for _, b in expected}


@pytest.mark.parametrize("data_type", [pa.string(), pa.large_binary()])
def test_taking_many_rows(data_type):
    rows = 20_000
    even = [f"{n:06}" for n in range(rows)]
    uneven = [str(n) * (n % 9) for n in range(rows)]
    columns = [pa.array(each, data_type) for each in (even, uneven, [""] * rows, [*even[1:], None])]
    nested = codec.make_tuples([*columns, codec.make_tuples(columns), pa.nulls(rows)])[5:]
    indices = np.random.default_rng(0).integers(len(nested), size=rows)
    taken = take_rows(nested, indices)
    taken.validate(full=True)
    assert taken.equals(nested.take(indices))


@pytest.mark.parametrize("bucket_count", [1, 2, 300, 20_000])
def test_partitioning_an_array_equals_a_stable_sort(bucket_count):
    rng, row_count = random.Random(bucket_count), 6000
    integers = [rng.randrange(100) for _ in range(row_count)]
    strings = [rng.randbytes(rng.choice([0, 0, 1, 4, 8, 9, 50])).hex() for _ in range(row_count)]
    number_types = pa.int8(), pa.float16(), pa.int32(), pa.timestamp("s"), pa.decimal256(40), pa.bool_()
    columns = [
        *(pa.array(integers).cast(data_type) for data_type in number_types),
        *(pa.array(strings, data_type) for data_type in (pa.string(), pa.large_binary())),
        pa.array([""] * row_count),
        pa.array([*strings[1:], None]),
        pa.array(strings).dictionary_encode(),
        pa.array([[each] for each in integers]),
        pa.array([[text] * (len(text) % 3) for text in strings], pa.large_list(pa.string())),
        pa.array([[]] * row_count, pa.large_list(pa.int64())),
        pa.array([{"n": each} if each else None for each in integers]),
        pa.nulls(row_count),
    ]
    array = codec.make_tuples([*columns, codec.make_tuples(columns)])[5:]
    buckets = [rng.randrange(bucket_count) for _ in range(len(array))]
    partitioned, offsets = partition_array(array, np.array(buckets), bucket_count)
    partitioned.validate(full=True)
    assert partitioned.equals(array.take(sorted(range(len(array)), key=buckets.__getitem__)))
    assert np.repeat(range(bucket_count), np.diff(offsets)).tolist() == sorted(buckets)


def test_partitioning_an_array_frees_its_indices_without_garbage_collection():
    buckets = np.arange(6000) % 7
    reference = weakref.ref(buckets)
    gc.disable()
    try:
        partition_array(codec.make_tuples([pa.array(range(6000)), pa.array([True] * 6000)]), buckets, 7)
        del buckets
        assert reference() is None
    finally:
        gc.enable()
