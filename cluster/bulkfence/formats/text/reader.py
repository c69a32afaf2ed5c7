"""Reads a piece of a text file: a scanner finds the fields, and the converters type them."""

import codecs
from collections.abc import Iterator

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from bulkfence.formats.batch import Batch, ReadSpec, table_of
from bulkfence.formats.convert.binary import decoded
from bulkfence.formats.convert.columns import ColumnBuilder, gather
from bulkfence.formats.convert.conform import Conformed, from_local_times
from bulkfence.formats.convert.json_text import to_text
from bulkfence.formats.convert.nested_json import from_json
from bulkfence.formats.convert.typed import fill
from bulkfence.formats.io.streams import Content, blocks, new_checksum, read_at
from bulkfence.formats.rejects import make_rejects
from bulkfence.formats.source import Extent, Piece, Source
from bulkfence.formats.text.backslashes import BackslashWatch
from bulkfence.formats.text.currencies import Usual, usual_currency
from bulkfence.formats.text.ends import up_to_end
from bulkfence.formats.text.hive_values import escaped_fields, from_hive_text
from bulkfence.formats.text.line_ends import count_lines, pattern_of
from bulkfence.formats.text.scanner import WINDOW_BYTES, Oversized, Scanner, follow_line, new_cursor
from bulkfence.formats.text.window import Window
from bulkfence.kernels import spans as s
from bulkfence.kernels.arrays import Int64s
from bulkfence.sizes import KIB, format_size
from bulkfence.tables.arrow import arrow_schema
from bulkfence.tables.definition import Column
from bulkfence.tables.faults import Fault
from bulkfence.tables.spelling import BinarySpelling
from bulkfence.tables.types import Type

RUN_UP = 64 * KIB
"""How far before a piece its search for a record boundary starts, and how far past it reading goes at first."""

_BLOCK_FIELDS = 1 << 14  # a block's text, spans and values fit the second-level cache together
# A batch of shorter fields or narrower records is cut by its rows, since its memory grows with those.
_BYTES_PER_FIELD, _FEWEST_FIELDS = 6, 10
_KEPT_OF_OVERSIZED = KIB
_SKIPPED = 1 << 8
"""In place of a fault, for a record that is dropped without a reject."""
_NO_END = 1 << 62
_TEXT = Type("VARCHAR")


class TextReader:
    """Moves a window through a piece, and scans and converts its records in blocks that fit the cache."""

    def __init__(self, content: Content, source: Source, piece: Piece, read_spec: ReadSpec, scanner: Scanner) -> None:
        self._content, self._source, self._scanner = up_to_end(content, source), source, scanner
        fields = {name: index for index, name in enumerate(source.layout.fields)}
        self._columns = columns = [column for column in read_spec.columns if column.name in fields]
        self._read_spec = read_spec
        self._width = max(sum(column.type.width for column in columns), _FEWEST_FIELDS)
        self._end = _NO_END if source.end is None else source.end
        self._high = min(_NO_END if piece.high is None else piece.high, self._end)
        is_json = scanner.is_json
        self._notes_keys = is_json and read_spec.notes_keys
        self._binary: BinarySpelling = "base64" if is_json and source.layout.binary != "hex" else source.layout.binary
        is_coded = self._binary != "raw"
        self._as_text = [column.type.is_nested or (is_coded and column.type.kind == "VARBINARY") for column in columns]
        types = [_TEXT if as_text else column.type for column, as_text in zip(columns, self._as_text, strict=True)]
        self._places = places = [fields[column.name] for column in columns]
        unneeded = [
            index
            for index, column in enumerate(columns)
            if read_spec.needed is not None and column.name not in read_spec.needed and not self._as_text[index]
        ]
        self._builder = ColumnBuilder(types, places, read_spec.parse_options, read_spec.compact, unneeded)
        has_zone = bool(read_spec.parse_options.timezone)
        self._is_local = [has_zone and column.type.kind == "TIMESTAMPTZ" for column in columns]
        for index, column in enumerate(columns):
            if spelling := source.layout.spellings.get(column.name):
                self._builder.spell(index, spelling, only_quoted=is_json)
            if self._is_local[index]:
                self._builder.tell_local_times(index)
        # Where files have been joined end to end, a header is rejected by any column that is not text.
        is_all_text = len(columns) > 1 and all(column.type.holds_bytes for column in columns)
        header = source.layout.header.removesuffix(scanner.line_end.encode())
        self._header = header.rstrip(b"\r\n") if is_all_text else b""
        is_doubted = source.layout.doubts_backslashes
        self._watch = BackslashWatch(self._content, source, scanner, columns) if is_doubted else None
        # Not a power of two, or a record's spans would all compete for the same cache set.
        self._block = max(_BLOCK_FIELDS // scanner.fields, 64) // 16 * 16 + 8
        self._spans = np.empty((scanner.fields, self._block), np.int64)
        self._checksum = new_checksum()
        self._is_split = piece.guess or piece.high is not None
        start = max(piece.low, source.begin.offset)
        if piece.guess and start > source.begin.offset:
            start = min(self._guess_boundary(start), self._end)
        self.extent = Extent(start, start, is_last=start >= self._end)

    def batches(self) -> Iterator[Batch]:
        extent = self.extent
        window, position = Window(self._content, extent.start), 0
        starved = True  # the window holds no further whole record
        stuck = False  # the last scan found none at all, so the window has to grow
        while extent.end < self._high and not extent.is_last:
            if stuck and window.end - position == WINDOW_BYTES:
                oversized = self._scanner.follow(self._content, extent.end)
                if oversized:
                    yield self._reject_oversized(oversized)
                extent.is_last = oversized is None or extent.end >= self._end
                window, position, stuck = Window(self._content, extent.end), 0, False
                continue
            if starved:
                window.slide(position, self._window_size(window.end - position if stuck else 0))
                position = 0
            cursor = new_cursor(window)
            cursor[s.POSITION] = position
            batch = self._read_batch(window, cursor)
            reached = int(cursor[s.POSITION])
            if self._read_spec.checksums:
                self._checksum.update(window.buffer[position:reached].data)
            starved = bool(cursor[s.STARVED]) or reached == window.end
            stuck, position = reached == position, reached
            extent.end = window.offset + reached
            # In a growing file, a scanner starves at a record that is not all there yet.
            extent.is_last = (window.is_exhausted and starved) or extent.end >= self._end
            self._read_spec.leave_out(self._scanner.left_out())
            if batch is not None:
                yield self._finish(batch) if any(self._as_text) or any(self._is_local) else batch
        extent.checksum, extent.stored_end = (self._checksum.hexdigest(), self._content.stored_offset(extent.end))

    def _window_size(self, too_small: int) -> int:
        wanted = min(self._high + RUN_UP - self.extent.end, self._read_spec.batch_bytes)
        if not self._source.is_stream:
            wanted = min(wanted, self._source.file.size + 1 - self.extent.end)
        return min(max(wanted, 4 * too_small, 1), WINDOW_BYTES)

    def _guess_boundary(self, low: int) -> int:
        """Scan up to the piece from a line start before it.

        If that line starts inside a quoted field, the scanner is back in step a record or two later.
        """
        start = max(self._source.begin.offset, low - RUN_UP)
        window = Window(self._content, start)
        window.slide(0, low + RUN_UP - start)
        cursor, records = new_cursor(window), np.empty((s.RECORD_ROWS, self._block), np.int64)
        if start > self._source.begin.offset:
            first_end = pattern_of(self._scanner.line_end).search(window.buffer[: window.end + 1].data)
            cursor[s.POSITION] = min(first_end.end(), window.end) if first_end else window.end
        stop = min(low - start, window.end)
        while cursor[s.POSITION] < stop and not cursor[s.STARVED]:
            self._scanner.scan(window, stop, cursor, self._spans, records, 0, self._block)
        if cursor[s.STARVED] or (cursor[s.POSITION] == window.end and not window.final):
            line_end = self._scanner.line_end
            return follow_line(self._content, max(low - len(line_end.encode() or b"\n"), 0), line_end).end
        return start + int(cursor[s.POSITION])

    def _read_batch(self, window: Window, cursor: Int64s) -> Batch | None:
        """Scans and converts records from the cursor on, until the batch is full or the window runs out."""
        stop = min(self._high - window.offset, window.end)
        fitting = self._read_spec.batch_bytes // _BYTES_PER_FIELD // self._width
        extent, size = self.extent, stop - int(cursor[s.POSITION])
        if extent.records:  # a batch keeps all of its room for as long as it lives
            fitting = min(fitting, size * extent.records // (extent.end - extent.start) * 9 // 8 + self._block)
        else:
            fitting = min(fitting, size // self._scanner.fields + self._block)
        capacity = min(max(fitting, 1), size)
        records, count, at_first = np.empty((s.RECORD_ROWS, capacity), np.int64), 0, cursor.copy()
        self._builder.begin(capacity)
        skipped_records = self._skip_marks(capacity)
        has_keys = np.empty((self._scanner.fields, capacity), bool) if self._notes_keys else None
        while count < capacity and cursor[s.POSITION] < stop and not cursor[s.STARVED]:
            room = min(self._block, capacity - count)
            scratch = int(cursor[s.SCRATCH])
            if found := self._scanner.scan(window, stop, cursor, self._spans, records, count, room):
                unescaped = scratch, int(cursor[s.SCRATCH])
                if self._watch:
                    self._watch.look(window, self._spans, records, count, found)
                if self._header:
                    self._mark_headers(window, records[:, count : count + found])
                if has_keys is not None:
                    has_keys[:, count : count + found] = self._spans[:, :found] != 0
                if skipped_records is not None:
                    records[s.FAULT, count : count + found] |= skipped_records[count : count + found]
                self._builder.convert(window.buffer, self._spans, records, count, found, unescaped)
                count += found
                if self._settle_currencies():  # the block was converted without them
                    cursor[:] = at_first
                    return self._read_batch(window, cursor)
        batch = self._to_batch(window, records[:, :count], extent.records, extent.lines) if count else None
        if batch:
            batch.lines = records[s.LINE, :count] + extent.lines
        if batch and has_keys is not None:
            first_seq, layout = extent.records, self._source.layout
            has_keys[[layout.fields.index(name) for name in layout.implied_keys if name in layout.fields]] = True
            batch.has_keys = lambda seqs: has_keys[:, seqs - first_seq]
        extent.records += count
        extent.lines += int(cursor[s.LINES])
        extent.skipped_lines += int(cursor[s.SKIPPED])
        extent.multiline += int(cursor[s.MULTILINE])
        return batch

    def _settle_currencies(self) -> bool:
        """Find the usual sign of each column that has just shown its first, and tell whether there was any."""
        wanting = self._builder.wanting_currency()
        for index in wanting:
            name = self._columns[index].name
            sign, is_stray = self._currency_of(index)
            self._builder.take_currency(index, sign)
            if sign:
                self.extent.currencies[name] = sign
                self.extent.stray_currencies += (name,) * is_stray
        return bool(wanting)

    def _currency_of(self, index: int) -> Usual:
        """The table's sign holds. If that was only a stray, it yields to one that the file has as a rule."""
        name, source = self._columns[index].name, self._source
        if sign := source.layout.currencies.get(name):
            return Usual(sign, is_stray=False)
        usual = usual_currency(self._content, source, self._scanner, self._places[index], is_split=self._is_split)
        return usual._replace(sign=source.layout.stray_currencies.get(name, usual.sign)) if usual.is_stray else usual

    def _mark_headers(self, window: Window, records: Int64s) -> None:
        """Give a fault to the records that repeat the header."""
        lengths = records[s.BODY_END] - records[s.START]
        for header in (self._header, codecs.BOM_UTF8 + self._header):
            alike = np.flatnonzero(lengths == len(header))
            for place, byte in enumerate(header):
                if not len(alike := alike[window.buffer[records[s.START, alike] + place] == byte]):
                    break
            records[s.FAULT, alike] = Fault.BAD_RECORD

    def _skip_marks(self, capacity: int) -> Int64s | None:
        """_SKIPPED for each of the next records that is to be left out.

        Marked as faulty before they are converted, they are dropped while their block is still in the cache.
        """
        if self._read_spec.skipped_records is None:
            return None
        ahead, marks = self._read_spec.skipped_records - self.extent.records, np.zeros(capacity, np.int64)
        marks[ahead[(ahead >= 0) & (ahead < capacity)]] = _SKIPPED
        return marks

    def _to_batch(self, window: Window, records: Int64s, first_seq: int, first_line: int) -> Batch:
        def origin(seqs: Int64s) -> list[pa.Array]:
            start, body_end, end, line = records[: s.LINE + 1, seqs - first_seq]
            body = gather(window.buffer, start | body_end - start << 32, pa.binary())
            ending = gather(window.buffer, body_end | end - body_end << 32, pa.binary())
            return [*map(pa.array, (seqs, line + first_line, start + window.offset, body_end - start)), body, ending]

        reach = first_seq + records.shape[1]
        rows = table_of(self._builder.finish(window.buffer), self._columns, self._builder.rows)
        if len(rows) == records.shape[1]:
            return Batch(rows, np.arange(first_seq, first_seq + len(rows)), origin, [], reach)
        bad = np.flatnonzero(records[s.FAULT] & ~_SKIPPED)
        faults, columns, spans, details = records[s.FAULT :, bad]
        readable = (columns >= 0) & (faults != Fault.BAD_ENCODING)
        readable[readable] = [self._columns[index].type.kind != "VARBINARY" for index in columns[readable].tolist()]
        validity = pa.array(readable).buffers()[1]
        values = gather(window.buffer, np.where(readable, spans, 0), pa.string(), validity)
        culprits = np.where(columns >= 0, columns, ~details)
        rejects = make_rejects(origin(bad + first_seq), faults, culprits, values, self._columns, self._explain)
        good_seqs = np.flatnonzero(records[s.FAULT] == 0) + first_seq
        return Batch(rows, good_seqs, origin, [rejects] if len(bad) else [], reach)

    def _finish(self, batch: Batch) -> Batch:
        """Converts what the kernels cannot: nested values and spelled bytes, which they leave as text, and local times."""
        rough, converted = [column.chunk(0) for column in batch.rows.columns], list[Conformed]()
        for values, column, as_text, is_local in zip(rough, self._columns, self._as_text, self._is_local, strict=True):
            if is_local:
                converted.append(from_local_times(values, str(self._read_spec.parse_options.timezone)))
            elif column.type.is_nested and self._read_spec.parse_options.separators and self._source.layout.delimiter:
                converted.append(self._from_hive_text(batch, values, column))
            elif as_text and column.type.is_nested:
                read_spec = self._read_spec.within(column.name)
                converted.append(from_json(values, column.type, read_spec, only_json=self._scanner.is_json))
            else:
                converted.append(decoded(values, column.type, self._binary) if as_text else (values, None))

        def show(index: int, rows: pa.Array) -> pa.Array:
            values = rough[index].take(rows)
            if self._is_local[index]:
                values = pc.shift_right(values.view(pa.int64()), 1).view(pa.timestamp("us"))
            return to_text(values, for_display=True)

        return fill(batch, self._columns, converted, show)

    def _from_hive_text(self, batch: Batch, values: pa.Array, column: Column) -> Conformed:
        layout, escape = self._source.layout, self._read_spec.parse_options.escape
        if escape:
            *_, records, _ = batch.origin(batch.seqs)
            texts = escaped_fields(values, records, layout.fields.index(column.name), layout.delimiter, escape)
        else:
            texts = values.to_pylist()
        return from_hive_text(texts, column.type, self._read_spec.within(column.name))

    def _reject_oversized(self, oversized: Oversized) -> Batch:
        """Rejects the next record, which does not end inside a whole window, and moves past it."""
        extent, content = self.extent, self._content
        start = extent.end
        fault, body_end, end = oversized
        kept = body_end - start if fault == Fault.BAD_QUOTE else _KEPT_OF_OVERSIZED
        body, lines, previous = read_at(content, start, kept), int(body_end == end), b""
        for block in blocks(content, start, end):
            self._checksum.update(block)
            lines += count_lines(block)
            if previous + block[:1] == b"\r\n":  # one line end, in two blocks
                lines -= 1
            previous = block[-1:]
        ending = read_at(content, body_end, end - body_end)
        origin = [pa.array([value]) for value in (extent.records, extent.lines, start, body_end - start, body, ending)]
        nothing = pa.nulls(1, pa.string())
        reject = make_rejects(origin, np.array([fault]), np.array([-1]), nothing, (), self._explain)
        extent.end, extent.records, extent.lines = end, extent.records + 1, extent.lines + lines
        extent.multiline += lines > 1
        rows = arrow_schema(self._columns).empty_table()
        return Batch(rows, np.empty(0, np.int64), lambda _: origin, [reject], extent.records)

    def _explain(self, fault: Fault, detail: int) -> str:
        if fault == Fault.RECORD_TOO_LONG:
            return f"The record is longer than {format_size(s.MAX_RECORD_BYTES)}"
        if fault == Fault.BAD_RECORD and self._header:
            return "The line repeats the header"
        return self._scanner.explain(fault, detail)
