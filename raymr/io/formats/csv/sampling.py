"""Reading the header and a sample of the records of each CSV file."""

import codecs
from collections.abc import Collection, Hashable
from contextlib import closing, suppress
from dataclasses import dataclass, replace
from itertools import islice

import pyarrow as pa
import pyarrow.compute as pc

from raymr.data import buffers
from raymr.io.filesystem.input_file import InputFile
from raymr.io.formats.csv.dialect import Dialect
from raymr.io.formats.csv.header import DELIMITERS, CsvLayout, CsvOptions, HeaderSniffer, Quoting
from raymr.io.formats.csv.parser import CsvParser
from raymr.io.formats.csv.records import terminate_line
from raymr.io.formats.text.blocks import TextBlock, read_blocks
from raymr.io.lines import ANY_LINE_END
from raymr.io.splits import FileRange

SAMPLE_BYTES = 4 << 20  # over all files; a smaller input is sampled completely

_MIN_FILE_SAMPLE_BYTES = 2 << 10
_HEAD_BYTES = 16 << 10
_SNIFFS_BEFORE_REUSE = 32


@dataclass(frozen=True)
class FileSample:
    file: InputFile
    layout: CsvLayout
    data_offset: int
    quoting: Quoting
    records: bytes


class CsvSampler:
    """Samples the files of one input, in proportion to their sizes."""

    def __init__(self, options: CsvOptions, total_bytes: int) -> None:
        self._options = options
        self._fraction = SAMPLE_BYTES / max(1, total_bytes)
        self._headers_by_key: dict[Hashable, list[HeaderSniffer]] = {}

    def sample_file(self, file: InputFile) -> FileSample | None:
        """Return the layout and some records of `file`, or None if it has only blank lines."""
        if sample := self._sample_small_file(file):
            return sample
        whole_file, min_line_count = FileRange(file, 0, file.size), self._options.skip_rows + 4
        block = self._read_first_lines(whole_file, _HEAD_BYTES, min_line_count)
        while not (header := self._sniff_header(file, block)).layout.names:
            previous_length = len(block.data)
            block = self._read_first_lines(whole_file, 4 * previous_length + _HEAD_BYTES, min_line_count)
            if len(block.data) == previous_length:
                return None
        size, later_records = self._get_sample_size(file), b""
        is_splittable = self._options.encoding.is_splittable(file)
        if _HEAD_BYTES < size < file.size and is_splittable:
            size //= 3
            if file.size // 2 > header.data_offset:
                later_records = self._read_later_records(file, header.layout.dialect, size)
        if size > len(block.data) and (file.size > block.offset + len(block.data) or not is_splittable):
            block = self._read_first_lines(whole_file, header.data_offset + size + 1, min_line_count)
        return _create_sample(file, header, block, size, later_records)

    def _sample_small_file(self, file: InputFile) -> FileSample | None:
        """Sample a small local file with a known header with little overhead. Return None for other files."""
        is_small = file.is_local and file.size <= _HEAD_BYTES and self._options.encoding.is_splittable(file)
        if is_small and self._headers_by_key:
            with suppress(OSError), open(file.path, "rb", buffering=0) as stream:
                data = stream.read(file.size)
                headers = self._headers_by_key.get((0, self._get_header_key(_get_first_line(data))), [])
                if len(headers) >= _SNIFFS_BEFORE_REUSE and not data.startswith(codecs.BOM_UTF8):
                    return _create_sample(
                        file, headers[0], TextBlock(data, 0, 0), self._get_sample_size(file)
                    )
        return None

    def _get_sample_size(self, file: InputFile) -> int:
        return max(_MIN_FILE_SAMPLE_BYTES, int(min(file.size * self._fraction, SAMPLE_BYTES)))

    def _get_header_key(self, first_line: bytes) -> Hashable:
        """Return a value that is equal for files that probably have the same layout."""
        return tuple(map(first_line.count, DELIMITERS.encode())) if self._options.names else first_line

    def _sniff_header(self, file: InputFile, block: TextBlock) -> HeaderSniffer:
        """Sniff `block`, unless many files with the same first line have all had one layout."""
        first_line = _get_first_line(block.data)
        headers = self._headers_by_key.setdefault((block.offset, self._get_header_key(first_line)), [])
        if len(headers) >= _SNIFFS_BEFORE_REUSE:
            return headers[0]
        header = HeaderSniffer(file, block, self._options)
        has_preamble = header.data_offset != block.offset + (0 if self._options.names else len(first_line))
        if (
            len(header.layout.names) > 1
            and not has_preamble
            and (not headers or header.layout == headers[0].layout)
        ):
            headers.append(header)
        else:
            headers.clear()
        return header

    def _read_first_lines(
        self, file_range: FileRange[InputFile], size: int, min_line_count: int = 0
    ) -> TextBlock:
        """Return about `size` bytes and more than `min_line_count` lines, if `file_range` has them."""
        blocks: list[TextBlock] = []
        with closing(read_blocks(file_range, self._options.encoding, size)) as stream:
            for block in stream:
                blocks.append(block)
                min_line_count -= len(list(islice(ANY_LINE_END.finditer(block.data), min_line_count + 1)))
                if min_line_count < 0:
                    break
        return TextBlock(b"".join(block.data for block in blocks), blocks[0].offset if blocks else 0, 0)

    def _read_later_records(self, file: InputFile, dialect: Dialect, size: int) -> bytes:
        """Return lines from the middle and the end of `file`, if they are well-formed records."""
        starts = (file.size // 2, file.size - size)
        probes = [self._read_first_lines(FileRange(file, start, start + size), size).data for start in starts]
        return b"".join(terminate_line(probe) for probe in probes if dialect.is_well_formed(probe))


def parse_sample(parser: CsvParser, data: bytes) -> pa.RecordBatch:
    """Return the text of the valid rows of `data`. The task that reads any other row reports it."""
    if parser.layout.dialect.is_well_formed(data):
        with suppress(ValueError):
            return parser.parse_text(data, parser.layout.names)
    return parser.validate_records(data, parser.layout.names).text


def find_quoted_columns(
    parser: CsvParser, data: bytes, text: pa.RecordBatch, names: Collection[str]
) -> set[str]:
    """Return the `names` whose first value in `text`, which is `parse_sample(parser, data)`, is quoted."""
    if not (len(text) and parser.layout.dialect.has_quotes(data)):
        return set()
    nonempty_rows = {name: pc.indices_nonzero(pc.binary_length(text[name])) for name in names}
    first_rows = {name: int(buffers.to_numpy(rows)[0]) for name, rows in nonempty_rows.items() if len(rows)}
    if not first_rows:
        return set()
    # The parser does not report quoting, but it treats only an unquoted field as a null marker.
    first_values = tuple(text[name][row].as_py() for name, row in first_rows.items())
    reparsed = parse_sample(replace(parser, nulls=first_values), data)
    return {name for name, row in first_rows.items() if reparsed[name][row].is_valid}


def _create_sample(
    file: InputFile, header: HeaderSniffer, block: TextBlock, size: int, later_records: bytes = b""
) -> FileSample:
    """Return a sample of the complete records in about the first `size` bytes after the header."""
    dialect, data = header.layout.dialect, block.data[header.data_offset - block.offset :]
    records = terminate_line(data[: data.find(b"\n", size) + 1 or None])
    if not dialect.is_well_formed(records):
        records = records[: dialect.find_record_ends(records).max(initial=0)]
    return FileSample(file, header.layout, header.data_offset, header.quoting, records + later_records)


def _get_first_line(data: bytes) -> bytes:
    ending = ANY_LINE_END.search(data)
    return data[: ending.end() if ending else None]
