"""Factorization, hashing and sorting of every type of key, on sliced arrays, against plain Python."""

import datetime
import random
import uuid
from decimal import Decimal

import model
import pyarrow as pa
import pytest

from raymr.data import codec, keys
from raymr.data.column_builder import build_batches
from raymr.kernels import hashing
from raymr.kernels.factorize import find_distinct
from raymr.kernels.group_table import GroupTable
from raymr.kernels.sort import argsort_stable, compute_range_buckets

ZONES = [datetime.timezone(datetime.timedelta(hours=hours)) for hours in (0, 2)]
MAKERS = {
    "narrow ints": lambda rng: rng.randrange(-500, 500),
    "wide ints": lambda rng: rng.randrange(30_000) * 2**40 - 2**50,
    "floats": lambda rng: rng.choice([0.0, -0.0, float("nan"), rng.randrange(9000) / 7 - 500]),
    "short strings": lambda rng: "".join(rng.choices("ab\0", k=rng.randrange(8))),
    "longer strings": lambda rng: "".join(rng.choices("aé", k=rng.randrange(8))) + "x",
    "equal lengths": lambda rng: f"user{rng.randrange(50_000):07}",
    "common prefix": lambda rng: (
        f"https://example.com/a/long/path/{rng.randrange(5000)}" + "/" * rng.randrange(70)
    ),
    "url tails": lambda rng: (
        f"https://example.com/{rng.choice('ab')}/{rng.randrange(5000)}" + "\0" * rng.randrange(40)
    ),
    "one odd prefix": lambda rng: (
        f"{'x' if rng.random() < 0.001 else 'a long common prefix'}{rng.randrange(5000)}"
    ),
    "dates": lambda rng: datetime.date(2020, 1, 1) + datetime.timedelta(rng.randrange(3000)),
    "ints and None": lambda rng: rng.choice([None, rng.randrange(-500, 500)]),
    "the largest int and None": lambda rng: rng.choice([None, 2**63 - 1, -(2**63), rng.randrange(5000)]),
    "strings and None": lambda rng: rng.choice(
        [None, "", "ÿ" * rng.randrange(4), f"user{rng.randrange(9000)}"]
    ),
    "few long strings": lambda rng: f"the {rng.randrange(300)} of a few long strings",
    "mixed": lambda rng: rng.choice(
        [None, str(n := rng.randrange(900)), n, n / 2, (n, "a"), (n,), 10**30 + n]
    ),
    "zoned": lambda rng: datetime.datetime(
        2024, 1, rng.randint(1, 28), rng.randrange(24), tzinfo=rng.choice(ZONES)
    ),
    "ints and floats": lambda rng: rng.choice(
        [None, -0.0, float("nan"), n := rng.randrange(-900, 900), n / 2]
    ),
    "few ints": lambda rng: rng.randrange(250) * 64,
    "ints of 16 bits": lambda rng: rng.choice([0, 2**16 - 1, rng.randrange(2**16)]),
    "ints of 17 bits": lambda rng: rng.choice([0, 2**16, rng.randrange(2**16)]),
    "floats and None": lambda rng: rng.choice([None, 0.0, -0.0, rng.randrange(9000) / 7]),
    "long tuples": lambda rng: rng.choice([None, tuple(rng.choice([-(2**62), 2**62]) for _ in range(11))]),
    "tuples of text": lambda rng: (
        rng.randrange(-3, 3),
        f"customer{rng.randrange(50)}",
        rng.choice([0.5, -1.0]),
        None,
    ),
    "named tuples": lambda rng: rng.choice(
        [None, model.Edge(rng.randrange(900), rng.choice([None, "a", "b"]))]
    ),
    "tuples": lambda rng: (rng.randrange(100), rng.choice([None, "a", "b"]), rng.randrange(100) * 10**15),
}


@pytest.fixture(params=MAKERS)
def values(request):
    rng = random.Random(request.param)
    return [MAKERS[request.param](rng) for _ in range(70_000)]


def encode_sliced(values):
    return codec.encode(values[:1] * 3 + values)[3:]


def test_distinct_keeps_each_key_once_as_first_written(values):
    distinct, codes = find_distinct(encode_sliced(values))
    firsts = {key: same[0] for key, same in model.group_pairs(zip(values, values)).items()}
    assert len(distinct) == len(firsts)
    decoded = codec.decode(distinct)
    assert [repr(decoded[code]) for code in codes] == [
        repr(firsts[model.canonicalize_key(key)]) for key in values
    ]


@pytest.mark.parametrize("seed", range(30))
def test_a_group_table_keeps_its_codes_when_the_key_type_changes(seed):
    rng = random.Random(seed)
    makers = [MAKERS[name] for name in rng.sample(sorted(MAKERS), rng.choice([1, 2, 3]))]
    table, expected = GroupTable(), {}
    for _ in range(12):
        make = rng.choice(makers)
        batch = [make(rng) for _ in range(rng.choice([1, 2, 30, 500]))]
        entries = [expected.setdefault(model.canonicalize_key(key), (len(expected), key)) for key in batch]
        assert table.insert(encode_sliced(batch)).tolist() == [code for code, _ in entries]
    assert repr(codec.decode(table.get_keys())) == repr([key for _, key in expected.values()])


@pytest.mark.parametrize("seed", range(30))
def test_a_group_table_keeps_its_codes_when_narrow_columns_widen(seed):
    rng = random.Random(seed)
    narrow, other = lambda rng: rng.randrange(3), MAKERS[rng.choice(sorted(MAKERS))]
    column_makers = [narrow, narrow, MAKERS["narrow ints"], other, lambda rng: rng.choice([1.0, 2.0])]
    table, expected = GroupTable(), {}
    for makers in [[narrow] * 3, *(rng.choices(column_makers, k=3) for _ in range(8))]:
        batch = [tuple(make(rng) for make in makers) for _ in range(rng.choice([1, 30, 500]))]
        if expected and rng.random() < 0.1:
            batch.append(rng.choice([None, (1, 2), "text"]))
        entries = [expected.setdefault(model.canonicalize_key(key), (len(expected), key)) for key in batch]
        assert table.insert(encode_sliced(batch)).tolist() == [code for code, _ in entries]
    assert repr(codec.decode(table.get_keys())) == repr([key for _, key in expected.values()])


@pytest.mark.parametrize("column_count", [1, 2, 3])
def test_a_group_table_accepts_dictionary_encoded_and_decoded_batches(column_count):
    rng = random.Random(column_count)
    table, expected = GroupTable(), {}
    for _ in range(20):
        strings = rng.sample([None, "", "a", "b", "c" * 15, "c" * 16, "c" * 17, "d" * 40], 4)
        columns = [["unused", *rng.choices(strings, k=300)] for _ in range(column_count)]
        arrays = [pa.array(column, pa.string()) for column in columns]
        arrays = [(array.dictionary_encode() if rng.random() < 0.8 else array)[1:] for array in arrays]
        codes = [expected.setdefault(key, len(expected)) for key in list(zip(*columns))[1:]]
        assert table.insert(codec.make_tuples(arrays)).tolist() == codes
    assert codec.decode(table.get_keys()) == list(expected)


@pytest.mark.parametrize("seed", range(10))
def test_a_group_table_keeps_its_codes_when_a_dictionary_changes(seed):
    rng = random.Random(seed)
    table, expected = GroupTable(), {}
    for _ in range(8):
        strings, minimum = pa.array(rng.sample("abcde", 4)), rng.choice([0, 1, -(2**63), 2**63 - 5])
        for _ in range(4):
            indices = pa.array(rng.choices(rng.sample([None, 0, 1, 2, 3], 2), k=61), pa.int32())
            integers = rng.choices(
                [minimum, minimum + 4, rng.choice([None, minimum + rng.randrange(5)])], k=61
            )
            keys = codec.make_tuples([pa.DictionaryArray.from_arrays(indices, strings), pa.array(integers)])[
                1:
            ]
            codes = [expected.setdefault(key, len(expected)) for key in codec.decode(keys)]
            assert table.insert(keys).tolist() == codes
    assert codec.decode(table.get_keys()) == list(expected)


@pytest.mark.parametrize(
    ("data_type", "make"),
    [
        (pa.decimal128(38), lambda n: Decimal(n % 7 * 2**64 + n // 7 - 3)),
        (pa.decimal256(50), lambda n: Decimal(n % 7 * 2**130 + n // 7 - 3)),
        (pa.binary(3), lambda n: n.to_bytes(3)),
        (pa.binary(16), lambda n: (n % 7 * 2**64 + n // 7).to_bytes(16)),
        (pa.uuid(), lambda n: (n % 7 * 2**64 + n // 7).to_bytes(16)),
        (pa.uint64(), lambda n: 2**63 - 20 + n),
        (pa.float32(), lambda n: n / 4 - 3),
        (pa.bool_(), lambda n: n % 2 == 0),
    ],
)
def test_fixed_width_keys(data_type, make):
    rng = random.Random(0)
    column = pa.array([rng.choice([None, make(rng.randrange(50))]) for _ in range(400)], data_type)[5:]
    expected = {}
    codes = [expected.setdefault(key, len(expected)) for key in column.to_pylist()]
    assert find_distinct(column).codes.tolist() == codes


def test_a_uuid_column_hashes_as_its_values_do():
    values = [uuid.UUID(int=n << 70) for n in range(5)] + [None]
    column = pa.array([value and value.bytes for value in values], pa.uuid())
    in_mixed_column = codec.encode([*values[1:], "a"])
    assert hashing.hash_keys(column[1:]).tolist() == hashing.hash_keys(in_mixed_column)[:-1].tolist()


def hash_bytes(data):
    """Return the hash of a string by its reference definition."""
    multiplier, mask = 0x9E3779B97F4A7C15, 2**64 - 1

    def mix_word(word):
        word = word * multiplier & mask
        word = (word ^ word >> 32) * multiplier & mask
        return word ^ word >> 29

    total = len(data) * multiplier
    for start in range(0, len(data), 64):
        words = [int.from_bytes(data[start + 8 * i :][:8], "little") for i in range(8)]
        chunk = sum((word ^ word >> 32) * multiplier ** (i + 2) for i, word in enumerate(words))
        total += mix_word(chunk + start * multiplier) if start else chunk
    return mix_word(total)


def test_strings_of_every_length_hash_as_defined():
    strings = [random.Random(length).randbytes(length) for length in range(210)]
    expected = list(map(hash_bytes, strings))
    assert hashing.hash_keys(pa.array([b"x", *strings])[1:]).tolist() == expected
    assert [hashing.hash_keys(codec.encode([string]))[0] for string in strings] == expected


@pytest.mark.parametrize("seed", range(40))
def test_stable_order_by_several_columns(seed):
    rng = random.Random(seed)
    makers = [MAKERS[name] for name in rng.sample(sorted(MAKERS), 3)]
    pools = [[make(rng) for _ in range(rng.choice([2, 20, 300]))] for make in makers]
    columns = [rng.choices(pool, k=600) for pool in pools]
    directions = [rng.random() < 0.5 for _ in columns]
    expected = range(600)
    for column, descending in zip(columns[::-1], directions[::-1]):
        expected = model.sort_items(expected, column.__getitem__, descending)
    assert argsort_stable(list(map(encode_sliced, columns)), directions).tolist() == expected


@pytest.mark.parametrize("seed", range(40))
def test_range_buckets_locate_rows_among_the_bounds(seed):
    rng = random.Random(seed)
    makers = [MAKERS[name] for name in rng.sample(sorted(MAKERS), rng.choice([1, 2]))]
    descending = rng.random() < 0.5
    rows = rng.choices([tuple(make(rng) for make in makers) for _ in range(100)], k=300)
    distinct = list(
        dict.fromkeys(map(model.canonicalize_key, model.sort_items(rows, lambda row: row, descending)))
    )
    ranks = [distinct.index(model.canonicalize_key(row)) for row in rows]
    bounds = sorted(set(rng.sample(ranks, rng.choice([0, 1, 2, 3, 4, 30]))))
    columns = [encode_sliced(list(each)) for each in zip(*(rows[ranks.index(b)] for b in bounds), *rows)]
    expected = [2 * sum(bound < rank for bound in bounds) + (rank in bounds) for rank in ranks]
    assert compute_range_buckets(columns, [descending] * len(columns), len(bounds)).tolist() == expected


@pytest.mark.parametrize("descending", [False, True])
def test_stable_order(values, descending):
    values = values[:8000]
    expected = model.sort_items(range(len(values)), values.__getitem__, descending)
    assert argsort_stable([encode_sliced(values)], [descending]).tolist() == expected


def test_a_hash_depends_only_on_the_key_and_is_uniform(values):
    hashes = hashing.hash_keys(encode_sliced(values))
    in_mixed_column = hashing.hash_keys(keys.validate_keys(codec.encode([*values[:200], b"", 10**30])))
    individual_hashes = [hashing.hash_keys(codec.encode([value]))[0] for value in values[:200]]
    assert hashes[:200].tolist() == in_mixed_column[:200].tolist() == individual_hashes
    assert len(set(hashes.tolist())) == len(set(map(model.canonicalize_key, values)))
    halves = [word >> 63 for word in set(hashes.tolist())]
    assert 0.4 < sum(halves) / len(halves) < 0.6


@pytest.mark.parametrize("seed", range(40))
def test_batching_keeps_records_whose_layout_changes(seed):
    rng = random.Random(seed)
    makers = [
        *model.VALUE_MAKERS,
        lambda rng: ("w", 1),
        lambda rng: ("w", rng.choice([1, 1, 1, True, 0])),
        lambda rng: (1,),
    ]
    values = [value for _ in range(4) for value in model.make_column(rng, makers, 500)]
    batches = list(build_batches(values))
    assert repr([value for batch in batches for value in batch.to_records()]) == repr(values)
    assert repr([value for batch in batches for value in codec.decode(batch.to_array())]) == repr(values)


@pytest.mark.parametrize("scale", [0, 2, 18, 19])
@pytest.mark.parametrize("numbers", [[0, -3, 9, None], [1, "0.5"], [2**63 - 1, -(2**63)], [2**63]])
def test_a_decimal_column_hashes_as_its_values_do(scale, numbers):
    values = [None if each is None else Decimal(each) for each in numbers if scale or each != "0.5"]
    column = pa.array([Decimal(7), *values], pa.decimal128(38, scale))[1:]
    assert hashing.hash_keys(column).tolist() == hashing.hash_keys(codec.encode(values)).tolist()
