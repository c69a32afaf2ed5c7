"""The start of a text file, from which its layout is found."""

import codecs
from dataclasses import dataclass, replace

import numpy as np

from bulkfence.errors import Refused
from bulkfence.formats.io.streams import Content, blocks, read_at
from bulkfence.formats.source import Position
from bulkfence.formats.text.line_ends import count_lines, pattern_of
from bulkfence.formats.text.scanner import WINDOW_BYTES, follow_line
from bulkfence.sizes import KIB
from bulkfence.tables.parse_options import ParseOptions

_FIRST_LOOK = 64 * KIB
_FEWEST_LINES = 8
_NOT_TEXT = {
    b"PK\x03\x04": "a workbook or a zip archive: pass --format xlsx for the one, or --compression zip for the other",
    b"\xd0\xcf\x11\xe0": "an Office document: if it is a workbook, pass --format xlsx",
    b"%PDF-": "a PDF document, which cannot be loaded. Ask for the data as CSV",
    b"SQLite format 3\x00": "an SQLite database. Export its table as CSV, or give db.load() the rows",
    b"PAR1\x15": "a Parquet file: pass --format parquet",
    b"Obj\x01": "an Avro file: pass --format avro",
    b"\x1f\x8b": "compressed with gzip: give it the suffix .gz, or pass --compression gzip",
    b"\x28\xb5\x2f\xfd": "compressed with zstd: give it the suffix .zst, or pass --compression zstd",
    **{
        b"BZh%d1AY&SY" % level: "compressed with bzip2: give it the suffix .bz2, or pass --compression bz2"
        for level in range(1, 10)
    },
    b"\xfd7zXZ\x00": "compressed with xz: give it the suffix .xz, or pass --compression xz",
    b"\x04\x22\x4d\x18": "compressed with lz4: give it the suffix .lz4, or pass --compression lz4",
    b"ARROW1\x00": "an Arrow file: read it with pyarrow and give it to db.load()",
    codecs.BOM_UTF32_LE: "UTF-32 text: pass --encoding utf-32",
    codecs.BOM_UTF16_LE: "UTF-16 text: pass --encoding utf-16",
    codecs.BOM_UTF16_BE: "UTF-16 text: pass --encoding utf-16",
}


@dataclass
class Preamble:
    """The first bytes of a text file that are not skipped: any titles and header, and some records."""

    data: bytes
    """The bytes from `begin` on."""
    begin: Position
    final: bool
    line_end: str = ""

    def read_into(self, offset: int, buffer: memoryview) -> int:
        part = self.data[offset : offset + len(buffer)]
        buffer[: len(part)] = part
        return len(part)

    def stored_offset(self, offset: int) -> int:
        return offset

    @property
    def first_line(self) -> bytes:
        """With its line end."""
        found = pattern_of(self.line_end).search(self.data)
        return self.data[: found.end()] if found else self.data

    def without_first_line(self) -> "Preamble":
        return self.without(len(self.first_line))

    def without(self, size: int) -> "Preamble":
        """What follows the first lines, which have this many bytes."""
        begin = Position(self.begin.offset + size, 0, self.begin.lines + self.lines_in(self.data[:size]))
        return replace(self, data=self.data[size:], begin=begin)

    def lines_in(self, text: bytes) -> int:
        """How many lines some whole records take. The last counts even if it has no line end."""
        return count_lines(text) + (not text.endswith(self.line_end.encode() or (b"\r", b"\n")) and bool(text))

    def without_comments(self, mark: str) -> "Preamble":
        """From the first line on that is not a whole comment."""
        size, pattern = 0, pattern_of(self.line_end)
        while mark and self.data.startswith(mark.encode(), size) and (found := pattern.search(self.data, size)):
            if found.end() == len(self.data) and not self.final:
                break
            size = found.end()
        return self.without(size) if size else self


def read_preamble(
    content: Content,
    url: str,
    parse_options: ParseOptions,
    enough: int = WINDOW_BYTES,
    *,
    line_end: str = "",
    comment: str = "",
) -> Preamble:
    """What follows the byte order mark, the lines that the user asked to skip, and any comments after those."""
    opening = read_at(content, 0, 64)
    if opening.startswith(b"ORC") and min(opening) < 9:
        raise Refused(f"{url} is an ORC file: pass --format orc.")
    if 0 in opening and read_at(content, 257, 6) in (b"ustar\0", b"ustar "):
        raise Refused(f"{url} is a tar archive: pass --compression tar, with any codec as in tar.gz.")
    for magic, what in _NOT_TEXT.items():
        if opening.startswith(magic):
            raise Refused(f"{url} is {what}.")
    if opening.count(0) * 3 > len(opening) > 8 and parse_options.dialect != "bcp":
        raise Refused(
            f"{url} is full of NUL bytes, so it is not UTF-8 text. If it is UTF-16, pass --encoding utf-16-le."
        )
    offset = len(codecs.BOM_UTF8) if opening.startswith(codecs.BOM_UTF8) else 0
    lines = 0
    for _ in range(parse_options.skip):
        if (end := follow_line(content, offset, line_end).end) == offset:
            break
        offset, lines = end, lines + (sum(map(count_lines, blocks(content, offset, end))) if line_end else 1)
    size = _FIRST_LOOK
    while True:
        data = read_at(content, offset, size)
        preamble = Preamble(data, Position(offset, 0, lines), len(data) < size, line_end).without_comments(comment)
        if preamble.final or size >= enough or _has_enough_lines(preamble):
            return preamble
        size *= 4


def _has_enough_lines(preamble: Preamble) -> bool:
    if preamble.line_end:
        return preamble.data.count(preamble.line_end.encode()) >= _FEWEST_LINES
    return bool(np.count_nonzero(np.frombuffer(preamble.data, np.uint8) <= 13) >= 2 * _FEWEST_LINES)
