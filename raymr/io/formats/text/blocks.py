r"""Reading a byte range of a text file as blocks of complete lines.

A line ends at \n, \r\n or a lone \r, and belongs to the range that holds its first byte. So a reader skips
the end of the line before its range, and reads past its range to finish its own last line.
"""

import codecs
from collections.abc import Generator, Iterator
from dataclasses import dataclass

import pyarrow as pa

from raymr.errors import InputError
from raymr.io.filesystem.input_file import InputFile
from raymr.io.formats.text.encoding import TextEncoding
from raymr.io.formats.text.signatures import reject_binary_formats
from raymr.io.lines import ANY_LINE_END, LineTooLongError, iter_line_blocks
from raymr.io.splits import FileRange

BLOCK_SIZE = 1 << 20

_LOOKAHEAD_BYTES = 16 << 10
_WIDE_BYTE_ORDER_MARKS = (codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE, codecs.BOM_UTF32_BE)


@dataclass
class TextBlock:
    """Complete lines, with their endings."""

    data: bytes
    offset: int
    """The position of `data` in the decompressed file."""
    size: float
    """The part of the range's size that the block accounts for."""

    def slice(self, start: int, stop: int) -> TextBlock:
        """Return the block of `data[start:stop]`."""
        return TextBlock(
            self.data[start:stop], self.offset + start, self.size * (stop - start) / len(self.data)
        )


def read_blocks(
    file_range: FileRange[InputFile], encoding: TextEncoding, block_size: int | None = None
) -> Generator[TextBlock]:
    """Yield the lines that start in `file_range`, without a byte order mark."""
    file, block_size = file_range.file, block_size or BLOCK_SIZE
    with file.open() as stream:
        start, stop = 0, file.size
        if encoding.is_splittable(file):
            start = find_line_start(stream, file_range.start, file_range.stop)
            if start == file_range.stop:
                return
            stop = find_line_start(stream, file_range.stop, file.size)
            stream.seek(start)
        # With the margin, a reader of only the first block rarely needs a second chunk to finish a line.
        chunks = file.read_chunks(stream, stop - start, block_size + block_size // 16)
        if start == 0:
            chunks = reject_binary_formats(file, chunks)
        if not encoding.is_stateless:
            chunks = encoding.transcode_chunks(file, chunks)
        offset, stream_position = start, start
        for data in _split_into_blocks(file, chunks, start, block_size):
            if offset == 0 and encoding.is_stateless and data.startswith(_WIDE_BYTE_ORDER_MARKS):
                raise InputError(
                    f"{file.name}, line 1: the file starts with the byte order mark of UTF-16 or UTF-32. "
                    'Pass encoding="utf-16" or encoding="utf-32".'
                )
            consumed_bytes = stream.tell() - stream_position
            block = TextBlock(data, offset, consumed_bytes * file_range.size / (stop - start))
            offset += len(data)
            stream_position += consumed_bytes
            if block.offset == 0 and data.startswith(codecs.BOM_UTF8):
                block.data, block.offset = data[3:], 3
            if block.data:
                yield block


def find_line_start(stream: pa.NativeFile, position: int, limit: int) -> int:
    """Return the start of the first line at or after `position`, or `limit` if that is smaller."""
    step = _LOOKAHEAD_BYTES
    while 0 < position < limit:
        window = stream.read_at(step + 1, position - 1)  # the extra byte shows whether \n follows a final \r
        ending = ANY_LINE_END.search(window)
        if ending and ending.start() < step:
            return min(position - 1 + ending.end(), limit)
        position, step = position + step, BLOCK_SIZE
    return min(position, limit)


def _split_into_blocks(
    file: InputFile, chunks: Iterator[bytes], offset: int, block_size: int
) -> Iterator[bytes]:
    try:
        yield from iter_line_blocks(chunks, block_size, ANY_LINE_END)
    except LineTooLongError as error:
        raise InputError(
            f"The line at byte {offset + error.offset} of {file.name} is longer than the limit of 1 GB. "
            "Use read_files for files that are not made of lines."
        ) from None
