"""Normalization of common date formats to ISO 8601, so that Arrow can check and convert them."""

import re

import pyarrow as pa
import pyarrow.compute as pc

from raymr.data import codec
from raymr.io.formats.text.formatting import TEXT, join_fragments

ORDERS = ("dmy", "mdy")
NO_ORDER = "ymd"
"""Accepts only the unambiguous formats: those that start with the year or name the month."""

_YEAR, _DAY = r"(?P<year>[12]\d{3})", r"(?P<day>\d\d?)"
_MONTH, _MONTH_NAME = r"(?P<month>\d\d?)", r"(?P<month>[a-z]{3,9})\.?"
_TIME = r"(?:,?[ t](?P<hour>\d\d?)(?P<minutes>:\d\d(?::\d\d(?:\.\d+)?)?) ?(?P<half>[ap]m)?)?"
_UNAMBIGUOUS_FORMATS = [
    rf"{_YEAR}[-/]{_MONTH}[-/]{_DAY}",
    rf"{_YEAR}\.(?P<month>\d\d)\.(?P<day>\d\d)",  # 2024.1.5 is more likely a version
    rf"{_DAY}[- ]{_MONTH_NAME}[- ]{_YEAR}",
    rf"{_MONTH_NAME} {_DAY},? {_YEAR}",
]
_FORMATS_BY_ORDER = {
    NO_ORDER: _UNAMBIGUOUS_FORMATS,
    "dmy": [rf"{_DAY}[-/.]{_MONTH}[-/.]{_YEAR}", *_UNAMBIGUOUS_FORMATS],
    "mdy": [rf"{_MONTH}[-/.]{_DAY}[-/.]{_YEAR}", *_UNAMBIGUOUS_FORMATS],
}
_HAS_YEAR = re.compile(r"(?=.{8,40}$).*(?<!\d)[12]\d{3}(?!\d)")

_MONTH_NAMES = "january february march april may june july august september october november december"
_PADDED_NUMBERS = {text: f"{number:02}" for number in range(32) for text in (str(number), f"{number:02}")}
_MONTHS = _PADDED_NUMBERS | {"sept": "09"}
_MONTHS |= {each: f"{n:02}" for n, name in enumerate(_MONTH_NAMES.split(), 1) for each in (name, name[:3])}
_HOURS = {"": ""} | {hour: f" {padded}" for hour, padded in _PADDED_NUMBERS.items()}
_HOURS |= {
    hour + half: f" {int(hour) % 12 + hour_offset:02}"
    for hour in _PADDED_NUMBERS
    for half, hour_offset in (("am", 0), ("pm", 12))
    if 1 <= int(hour) <= 12
}


def may_be_date(value: str) -> bool:
    """Return whether `value` holds a year. This cheaply rules out most text columns."""
    return _HAS_YEAR.match(value) is not None


def normalize_dates(text: pa.Array, order: str) -> pa.Array:
    """Return `text` with the dates in the formats of `order` in ISO 8601. Other values are unchanged."""
    encoded = text.cast(TEXT).dictionary_encode()  # dates repeat, so normalize each once
    lowered, normalized = pc.ascii_lower(encoded.dictionary), pa.nulls(len(encoded.dictionary), TEXT)
    for date_format in _FORMATS_BY_ORDER[order]:
        if not normalized.null_count:
            break
        matches = pc.extract_regex(lowered, f"^{date_format}{_TIME}$")
        groups = dict(zip(matches.type.names, matches.flatten()))
        month, day = _look_up(groups["month"], _MONTHS), _look_up(groups["day"], _PADDED_NUMBERS)
        hour = _look_up(join_fragments(groups["hour"], groups["half"]), _HOURS)
        normalized = pc.coalesce(
            normalized, join_fragments(groups["year"], "-", month, "-", day, hour, groups["minutes"])
        )
    return pc.coalesce(normalized, encoded.dictionary).take(encoded.indices)


def _look_up(keys: pa.Array, table: dict[str, str]) -> pa.Array:
    return codec.encode(list(table.values())).take(pc.index_in(keys, codec.encode(list(table))))
