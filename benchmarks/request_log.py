"""A seeded request log, for the workloads whose functions call a library. See `data.py` for the layout."""

import hashlib
import json
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
from numpy.random import Generator as Random

from benchmarks.data import FILE_COUNT, draw_zipf_keys, make_labels, scale_count


def generate_requests(directory: Path, random: Random, scale: float) -> None:
    """Write 1 million JSON lines, from 100,000 users to 5,000 hosts."""
    row_count, user_count = scale_count(1_000_000, scale), scale_count(100_000, scale)
    users = make_labels("user", user_count).take(random.integers(user_count, size=row_count)).to_pylist()
    hosts = [f"site{index}.example" for index in draw_zipf_keys(random, row_count, 5_000)]
    pages, sizes = random.integers(100_000, size=(2, row_count)).tolist()
    lines = [
        json.dumps(
            {"user": user, "url": f"https://{host}/page/{page}?ref=feed", "status": 200, "bytes": size}
        )
        for user, host, page, size in zip(users, hosts, pages, sizes)
    ]
    (directory / "input").mkdir(parents=True)
    for index in range(FILE_COUNT):
        (directory / "input" / f"part-{index}.txt").write_text("\n".join([*lines[index::FILE_COUNT], ""]))
    prefixes = [hashlib.sha256(line.encode()).hexdigest()[:3] for line in lines]
    ones = np.ones(row_count, np.int64)
    answers = {
        "host_bytes": (hosts, sizes),
        "user_bytes": (users, sizes),
        "digest_counts": (prefixes, ones),
        "host_counts": (hosts, ones),
    }
    for name, (keys, values) in answers.items():
        totals = pa.table({"key": keys, "value": values}).group_by("key").aggregate([("value", "sum")])
        pq.write_table(totals, directory / f"{name}.parquet")
