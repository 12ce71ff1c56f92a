"""The user code of the workloads. Every engine calls these same functions."""

import hashlib
import json
import re
from collections.abc import Iterable, Iterator
from urllib.parse import urlsplit

import pyarrow as pa
import pyarrow.compute as pc

WORD_PATTERN = re.compile(r"\w+")
TOKEN_PATTERN = re.compile(r"\w+(?:'\w+)?")
REQUEST_PATTERN = re.compile(r'"url": "https://([^/]+)/[^"]*", "status": \d+, "bytes": (\d+)')
SESSION_GAP_SECONDS = 1800  # the inactivity after which a visit starts a new session

type Visit = tuple[int, str]


def emit_words(line: str) -> Iterator[tuple[str, int]]:
    for word in line.split():
        yield word, 1


def emit_regex_words(line: str) -> Iterator[tuple[str, int]]:
    for word in WORD_PATTERN.findall(line):
        yield word, 1


def emit_tokens(line: str) -> Iterator[tuple[str, int]]:
    for token in TOKEN_PATTERN.findall(line):
        yield token, 1


def emit_host_bytes(line: str) -> Iterator[tuple[str, int]]:
    if match := REQUEST_PATTERN.search(line):
        yield match[1], int(match[2])


def emit_user_bytes(line: str) -> Iterator[tuple[str, int]]:
    request = json.loads(line)
    yield request["user"], request["bytes"]


def emit_digest_prefix(line: str) -> Iterator[tuple[str, int]]:
    yield hashlib.sha256(line.rstrip().encode()).hexdigest()[:3], 1  # Dask keeps the newline


def emit_host(line: str) -> Iterator[tuple[str, int]]:
    yield urlsplit(line.split('"')[7]).netloc, 1


def sum_counts(word: str, counts: Iterable[int]) -> Iterator[tuple[str, int]]:
    yield word, sum(counts)


def emit_visit(line: str) -> Iterator[tuple[str, Visit]]:
    time, user, page = line.split()
    yield user, (int(time), page)


def count_sessions(user: str, history: Iterable[Visit]) -> Iterator[tuple[str, int]]:
    session_count, previous = 0, None
    for time, _page in sorted(history):
        if previous is None or time - previous > SESSION_GAP_SECONDS:
            session_count += 1
        previous = time
    yield user, session_count


def split_words(lines: pa.Table) -> pa.Table:
    return pa.table({"word": pc.list_flatten(pc.ascii_split_whitespace(lines.column(0)))})


def parse_pair(line: str) -> tuple[str, int]:
    key, value = line.split()
    return key, int(value)


def sum_values(pairs: Iterable[tuple[str, int]]) -> list[int]:
    return [sum(value for _, value in pairs)]


def subtract_sums(group: tuple[str, tuple[Iterable[int], Iterable[int]]]) -> tuple[str, int]:
    key, (left, right) = group
    return key, sum(left) - sum(right)
