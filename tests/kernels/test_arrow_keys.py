"""Arrow types that the codec never produces are hashed, sorted and deduplicated like their Python values."""

import random
import uuid

import numpy as np
import pyarrow as pa
import pytest

import raymr
from raymr.data import codec
from raymr.data.codec.encoding import pickle_values
from raymr.kernels.hashing import hash_keys
from raymr.kernels.sort import argsort_stable

STRUCT = pa.struct({"z": pa.int8(), "a": pa.struct({"text": pa.string()})})
KEY_MAKERS = {
    pa.uuid(): lambda rng: uuid.UUID(int=rng.choice([rng.getrandbits(128), rng.randrange(9)])).bytes,
    pa.binary(3): lambda rng: bytes(rng.choices([0, 1, 255], k=3)),
    pa.time32("ms"): lambda rng: rng.randrange(86_400_000),
    pa.time64("us"): lambda rng: rng.randrange(86_400_000_000),
    **{pa.duration(unit): lambda rng: rng.randrange(-(10**12), 10**12) for unit in ("s", "us", "ns")},
}
MAKERS = KEY_MAKERS | {
    STRUCT: lambda rng: {
        "z": rng.choice([None, -1, 1]),
        "a": rng.choice([None, {"text": rng.choice([None, "", "é"])}]),
    }
}


def generate_array(data_type):
    rng = random.Random(str(data_type))
    values = [rng.choice([None, *[MAKERS[data_type](rng)] * 5]) for _ in range(200)]
    return pa.array(rng.choices(values, k=500), data_type)[3:]


@pytest.mark.parametrize("data_type", KEY_MAKERS, ids=str)
def test_hash_is_that_of_the_python_values(data_type):
    keys = generate_array(data_type)
    assert hash_keys(keys).tolist() == hash_keys(pickle_values(codec.decode(keys))).tolist()


@pytest.mark.parametrize("descending", [False, True])
@pytest.mark.parametrize("data_type", MAKERS, ids=str)
def test_order_is_that_of_the_python_values(data_type, descending):
    keys = generate_array(data_type)
    expected = argsort_stable([pickle_values(codec.decode(keys))], [descending])
    assert argsort_stable([keys], [descending]).tolist() == expected.tolist()


def test_distinct_matches_structs_with_pickled_dicts():
    rows = generate_array(STRUCT).to_pylist()
    reordered = [row and dict(reversed(row.items())) for row in rows]
    job = raymr.from_items(rows).union(raymr.from_items([*reordered, *rows, "other"])).distinct()
    expected = [row for index, row in enumerate(rows) if row not in rows[:index]]
    assert sorted(map(repr, job.run(sequential=True))) == sorted(map(repr, [*expected, "other"]))


@pytest.mark.parametrize(
    "column",
    [
        pa.FixedShapeTensorArray.from_numpy_ndarray(np.array([[1, 2], [0, 1], [1, 2]])),
        pa.array([(1, 2, 3), (0, 0, 1), (1, 2, 3)], pa.month_day_nano_interval()),
        pa.array([1001, 2000, 1002], pa.time64("ns")),
    ],
    ids=["tensor", "interval", "nanoseconds"],
)
def test_distinct_compares_the_decoded_fields_of_a_struct(column):
    table = pa.table({"nested": pa.StructArray.from_arrays([column], ["value"])})
    assert len(raymr.from_arrow(table).distinct().run(sequential=True)) == 2
