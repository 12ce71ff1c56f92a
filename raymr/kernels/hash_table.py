"""Hash tables that map fixed-width keys and strings to codes.

They use open addressing with linear probing. A slot has the top 31 bits of a key's hash (its tag)
above a 32-bit reference to the key, or 0 if it is empty. The tag also determines the slot's index, so a table
is resized without reading its keys. The hash is unrelated to that of `hashing`, of whose range a reduce task
receives only a fraction.
"""

import numpy as np

from raymr.data.buffers import Indices
from raymr.kernels.intrinsics import ByteArray, Int64Array, UInt64Array, load_word, prefetch
from raymr.kernels.jit import inline, kernel
from raymr.kernels.strings import StringBuffers

_TAG_BITS = 31
_REFERENCE_MASK = (1 << 32) - 1
_MULTIPLIER = np.uint64(0xD6E8FEB86659FD93)
_PREFETCH_DISTANCE = 16
_CACHED_KEY_COUNT = 8192  # prefetching is worthwhile only with more keys
_MAX_QUADRUPLED_SLOT_COUNT = 1 << 21  # a larger table only doubles


class _SlotTable:
    """The slots, and the words that they refer to."""

    def __init__(self) -> None:
        self.key_count = 0
        self._slots = np.zeros(2, np.int64)
        self._words = np.empty(0, np.uint64)
        self._word_count = 0

    @property
    def nbytes(self) -> int:
        return self._slots.nbytes + 8 * self._word_count

    @property
    def _shift(self) -> int:
        """The right shift that turns a tag into a slot index."""
        return _TAG_BITS + 1 - len(self._slots).bit_length()

    def reserve(self, key_count: int, word_count: int) -> None:
        """Allocate capacity for `key_count` more keys, of `word_count` words in total."""
        if (slot_count := 2 * (self.key_count + key_count)) > len(self._slots):
            slot_count = max(slot_count, min(4 * len(self._slots), _MAX_QUADRUPLED_SLOT_COUNT))
            previous, self._slots = self._slots, np.zeros(1 << (slot_count - 1).bit_length(), np.int64)
            if self.key_count:
                _rehash(previous, self._slots, self._shift)
        if (capacity := self._word_count + word_count) > len(self._words):
            words = np.empty(max(capacity, 4 * self._word_count), np.uint64)  # untouched pages cost nothing
            words[: self._word_count] = self._words[: self._word_count]
            self._words = words


class HashTable(_SlotTable):
    """Assigns consecutive codes to distinct keys of `width` 64-bit words, in order of first insertion."""

    def __init__(self, width: int) -> None:
        super().__init__()
        self.width = width

    def insert(self, words: UInt64Array, codes: Indices) -> Indices:
        """Write the code of each key in `words` to `codes`, and return the rows that added a key."""
        self.reserve(len(codes), len(words))
        new_rows = np.empty(len(codes), np.int64)
        new_count = self._probe(words, codes, new_rows)
        self.key_count += new_count
        self._word_count = self.key_count * self.width
        return new_rows[:new_count]

    def find(self, words: UInt64Array, codes: Indices) -> None:
        """Write the code of each key in `words` to `codes`, or -1 if the key is absent."""
        self._probe(words, codes, codes[:0])

    def _probe(self, words: UInt64Array, codes: Indices, new_rows: Indices) -> int:
        return _probe_words(
            self._slots, self._shift, self._words, self.key_count, words, self.width, codes, new_rows
        )


class StringTable(_SlotTable):
    """Interns strings of 8 bytes or more, each as its length and its words, of which the last may overlap."""

    def get_references(self, strings: StringBuffers, rows: Indices, insert: bool) -> Indices:
        """Return a positive integer that identifies the string in each of `rows`, or 0 if it is absent."""
        if insert:
            self.reserve(len(rows), int(strings.offsets[-1] - strings.offsets[0]) // 8 + 2 * len(rows))
        references, counts = np.empty(len(rows), np.int64), np.array([self.key_count, self._word_count])
        _probe_strings(self._slots, self._shift, self._words, counts, *strings, rows, insert, references)
        self.key_count, self._word_count = counts.tolist()
        return references


@inline
def _mix(state: np.uint64, word: np.uint64) -> np.uint64:
    state = (state ^ word) * _MULTIPLIER
    return state ^ state >> np.uint64(32)


@inline
def _to_tag(state: np.uint64) -> np.int64:
    return np.int64(state * _MULTIPLIER >> np.uint64(64 - _TAG_BITS))


@inline
def _prefetch_row(
    slots: Int64Array, shift: int, keys: UInt64Array, stride: int, length: int, tags: Int64Array, row: int
) -> None:
    """Prefetch the slot of a later row, and the key of a row whose slot has been prefetched."""
    if row + 2 * _PREFETCH_DISTANCE < tags.size:
        prefetch(slots, tags[np.uint64(row + 2 * _PREFETCH_DISTANCE)] >> shift)
        tag = tags[np.uint64(row + _PREFETCH_DISTANCE)]
        slot = slots[np.uint64(tag >> shift)]
        start = ((slot & _REFERENCE_MASK) - 1) * (slot >> 32 == tag) * stride
        prefetch(keys, start)
        if length > 2:  # the key may span two cache lines
            prefetch(keys, start + length - 1)


@inline
def _probe_with_width(
    slots: Int64Array,
    shift: int,
    keys: UInt64Array,
    key_count: int,
    words: UInt64Array,
    width: int,
    codes: Int64Array,
    new_rows: Int64Array,
) -> int:
    for row in range(codes.size):  # `codes` holds the tags until it is overwritten
        state = np.uint64(0)
        for column in range(width):
            state = _mix(state, words[np.uint64(row * width + column)])
        codes[row] = _to_tag(state)
    new_count = 0
    for row in range(codes.size):
        if key_count > _CACHED_KEY_COUNT:
            _prefetch_row(slots, shift, keys, width, width, codes, row)
        tag = codes[row]
        index = tag >> shift
        while True:
            slot = slots[np.uint64(index)]
            code = (slot & _REFERENCE_MASK) - 1
            if slot == 0:
                if new_rows.size:
                    code = key_count + new_count
                    slots[index] = tag << 32 | code + 1
                    for column in range(width):
                        keys[code * width + column] = words[row * width + column]
                    new_rows[new_count] = row
                    new_count += 1
                break
            if slot >> 32 == tag:
                difference = np.uint64(0)
                for column in range(width):
                    difference |= (
                        keys[np.uint64(code * width + column)] ^ words[np.uint64(row * width + column)]
                    )
                if not difference:
                    break
            index = (index + 1) & (slots.size - 1)
        codes[row] = code
    return new_count


@kernel
def _probe_words(
    slots: Int64Array,
    shift: int,
    keys: UInt64Array,
    key_count: int,
    words: UInt64Array,
    width: int,
    codes: Int64Array,
    new_rows: Int64Array,
) -> int:
    """Look up each key, and insert absent ones unless `new_rows` is empty. Return how many were inserted."""
    if width == 1:  # a constant width lets the compiler remove the inner loops
        return _probe_with_width(slots, shift, keys, key_count, words, 1, codes, new_rows)
    if width == 2:
        return _probe_with_width(slots, shift, keys, key_count, words, 2, codes, new_rows)
    return _probe_with_width(slots, shift, keys, key_count, words, width, codes, new_rows)


@kernel
def _probe_strings(
    slots: Int64Array,
    shift: int,
    heap: UInt64Array,
    counts: Int64Array,
    offsets: Int64Array,
    data: ByteArray,
    rows: Int64Array,
    insert: int,
    references: Int64Array,
) -> None:
    """A reference is the index in `heap` that follows a string's length. `counts` is (strings, words)."""
    for position in range(rows.size):
        start, end = offsets[rows[position]], offsets[rows[position] + 1]
        state = np.uint64(end - start)
        while start < end - 8:
            state = _mix(state, load_word(data, start))
            start += 8
        references[position] = _to_tag(_mix(state, load_word(data, end - 8)))
    for position in range(rows.size):
        start = offsets[rows[position]]
        length = offsets[rows[position] + 1] - start
        word_count = (length + 7) >> 3
        if counts[0] > _CACHED_KEY_COUNT:
            _prefetch_row(slots, shift, heap, 1, word_count + 1, references, position)
        tag = references[position]
        index = tag >> shift
        while True:
            slot = slots[index]
            reference = slot & _REFERENCE_MASK
            is_new = slot == 0
            if is_new:
                if not insert:
                    break
                reference = counts[1] + 1
                slots[index] = tag << 32 | reference
                heap[reference - 1] = length
                counts[0] += 1
                counts[1] = reference + word_count
            if is_new or (slot >> 32 == tag and np.int64(heap[reference - 1]) == length):
                column = 0
                while column < word_count:
                    word = load_word(data, start + min(8 * column, length - 8))
                    if is_new:
                        heap[np.uint64(reference + column)] = word
                    elif heap[np.uint64(reference + column)] != word:
                        break
                    column += 1
                if column == word_count:
                    break
            index = (index + 1) & (slots.size - 1)
        references[position] = reference


@kernel
def _rehash(previous: Int64Array, slots: Int64Array, shift: int) -> None:
    count = 0
    for position in range(previous.size):  # compacts the occupied slots without a branch
        slot = previous[position]
        previous[np.uint64(count)] = slot
        count += slot != 0
    for position in range(count):
        index = previous[position] >> 32 >> shift
        while slots[np.uint64(index)]:
            index = (index + 1) & (slots.size - 1)
        slots[np.uint64(index)] = previous[position]
