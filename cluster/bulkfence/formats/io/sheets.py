"""A workbook's sheets, which calamine reads into memory."""

import io
import itertools
import zipfile
from collections import defaultdict
from collections.abc import Iterator
from contextlib import contextmanager
from datetime import datetime, time, timedelta
from typing import Any
from xml.etree.ElementTree import ParseError

import numpy as np
from python_calamine import CalamineError, CalamineSheet, CalamineWorkbook, PasswordError, SheetTypeEnum

from bulkfence.errors import Refused
from bulkfence.formats.io.cell_text import as_lines, on_one_line
from bulkfence.formats.io.codecs import DAMAGE
from bulkfence.formats.io.content import Content
from bulkfence.formats.io.shared_cache import SharedCache
from bulkfence.formats.io.sheet_xml import Place, SheetXml, sheets_in
from bulkfence.sizes import MIB, format_size
from bulkfence.storage import FileInfo

LARGEST_FILE, LARGEST_UNPACKED, MOST_CELLS = 100 * MIB, 512 * MIB, 10_000_000
_ZIP, _COMPOUND_FILE = b"PK", b"\xd0\xcf\x11\xe0"
_ENCRYPTED = "EncryptedPackage".encode("utf-16-le")
_DAY_0, _DAY_0_OF_1904 = datetime(1899, 12, 30), datetime(1904, 1, 1)


class Sheet:
    """A sheet's cells. As `Content` it is CSV with one line for each row, so line breaks in cells are spaces there."""

    def __init__(self, cells: CalamineSheet, mended: dict[Place, Any]) -> None:
        self._cells, self.width = cells, cells.width
        self._mended = defaultdict[int, dict[int, Any]](dict)
        for (row, column), value in mended.items():
            self._mended[row][column - _first_column(cells)] = value
        lines = as_lines(self.rows(), [on_one_line] * self.width)
        self.starts = np.cumsum([0, *map(len, lines)])
        """The offset of each row, and that of the end."""
        self.text = b"".join(lines)

    def rows(self, start: int = 0, end: int | None = None) -> Iterator[list[Any]]:
        """They count from the sheet's first row, and begin at the first column that has a value."""
        for number, row in itertools.islice(enumerate(_rows_of(self._cells)), start, end):
            for field, value in self._mended.get(number, {}).items():
                if 0 <= field < len(row) and isinstance(row[field], float | time):
                    row[field] = value
            yield row

    def row_at(self, offset: int | None) -> int:
        """The first row that starts at or after an offset. None stands for the end."""
        return int(np.searchsorted(self.starts[:-1], len(self.text) if offset is None else offset))

    def read_into(self, offset: int, buffer: memoryview) -> int:
        part = memoryview(self.text)[offset : offset + len(buffer)]
        buffer[: len(part)] = part
        return len(part)

    def stored_offset(self, offset: int) -> int:
        return offset


def _rows_of(cells: CalamineSheet) -> Iterator[list[Any]]:
    return cells.iter_rows(preserve_errors=True, empty_as_none=True)


def _first_column(cells: CalamineSheet) -> int:
    return cells.start[1] if cells.start else 0


def choose_sheet(content: Content, file: FileInfo, wanted: str | None) -> str:
    """The name of the sheet that is asked for, or else of the only one with data."""
    with _opened(content, file) as (workbook, xml):
        names = [sheet.name for sheet in workbook.sheets_metadata if sheet.typ == SheetTypeEnum.WorkSheet]
        if wanted is not None:
            for name in names:
                if name.casefold() == wanted.casefold():  # no two sheets differ only in that
                    return name
            raise Refused(f"{file.url} has no sheet {wanted!r}. Its sheets are {', '.join(map(repr, names))}.")
        if not names:
            raise Refused(f"{file.url} has no sheet of cells. Pass over it with --exclude.")
        if len(names) == 1:
            return names[0]
        filled = [name for name in names if (xml[name].has_data() if name in xml else _cells(workbook, name).height)]
        if len(filled) > 1:
            raise Refused(f"{file.url} has data in the sheets {', '.join(map(repr, filled))}. Pass --sheet with one.")
        return (filled or names)[0]


_sheets = SharedCache[FileInfo, Sheet](size=1, seconds=60)


def open_sheet(content: Content, file: FileInfo) -> Sheet:
    """`content` is that of the workbook."""
    if (sheet := _sheets.get(file)) is None:
        with _opened(content, file) as (workbook, xml):
            sheet = _read(workbook, xml.get(file.part), file)
        _sheets.put(file, sheet)
    return sheet


def _read(workbook: CalamineWorkbook, xml: SheetXml | None, file: FileInfo) -> Sheet:
    mended: dict[Place, Any] = {}
    if xml:
        survey = xml.survey(MOST_CELLS)
        _require_few(survey.cells, file)  # before calamine makes room for them
        if survey.uncalculated:
            raise Refused(
                f"{file.url}: cell {survey.uncalculated} has a formula whose result was never worked out. "
                "Open the workbook in a spreadsheet program, and save it."
            )
        mended.update(survey.long_integers)
    cells = _cells(workbook, file.part)
    _require_few((cells.end[0] + 1) * (cells.end[1] + 1) if cells.end else 0, file)
    if xml:
        mended.update(_early_dates(cells, xml))
    return Sheet(cells, mended)


def _early_dates(cells: CalamineSheet, xml: SheetXml) -> Iterator[tuple[Place, Any]]:
    """Calamine gives a date before day 0 as a time of day. Excel has no such dates, but other programs write them."""
    first, day_0 = _first_column(cells), _DAY_0_OF_1904 if xml.is_1904 else _DAY_0
    times = {
        Place(number, first + field)
        for number, row in enumerate(_rows_of(cells))
        for field, cell in enumerate(row)
        if type(cell) is time
    }
    for place, days in xml.negative_numbers() if times else ():
        if place in times and days < (datetime.min - day_0).days:
            yield place, days
        elif place in times:
            moment = day_0 + timedelta(milliseconds=round(days * 86_400_000))
            yield place, moment.date() if moment.time() == time() else moment


def _cells(workbook: CalamineWorkbook, name: str) -> CalamineSheet:
    return workbook.get_sheet_by_name(name, load_merged_cells=False)


def _require_few(cells: int, file: FileInfo) -> None:
    if cells > MOST_CELLS:
        raise _too_large(file.url, f"spans over {MOST_CELLS:,} cells")


def _too_large(url: str, how: str) -> Refused:
    return Refused(f"{url} {how}, which is too much to hold in memory. Save it as CSV.")


@contextmanager
def _opened(content: Content, file: FileInfo) -> Iterator[tuple[CalamineWorkbook, dict[str, SheetXml]]]:
    url = file.whole_url
    if file.size > LARGEST_FILE:
        raise _too_large(url, f"is a workbook of over {format_size(LARGEST_FILE)}")
    data = bytearray(file.size)
    content.read_into(0, memoryview(data))
    if not data:
        raise Refused(f"{url} is empty, which a workbook cannot be. Get the file again.")
    if not data.startswith((_ZIP, _COMPOUND_FILE)):
        raise Refused(f"{url} is not a workbook. If it is delimited text, pass --format csv.")
    try:
        xml = {}
        if data.startswith(_ZIP):
            package = zipfile.ZipFile(io.BytesIO(data))
            if sum(info.file_size for info in package.infolist()) > LARGEST_UNPACKED:
                raise _too_large(url, f"unpacks to over {format_size(LARGEST_UNPACKED)}")
            xml = sheets_in(package)
        elif _ENCRYPTED in data:
            raise PasswordError
        with CalamineWorkbook.from_filelike(io.BytesIO(data)) as workbook:
            yield workbook, xml
    except PasswordError:
        raise Refused(f"{url} is encrypted. Save it without a password.") from None
    except (*DAMAGE, CalamineError, ParseError, ValueError, RuntimeError) as error:
        raise Refused(f"{url} cannot be read as a workbook: {str(error).rstrip('.')}.") from None
