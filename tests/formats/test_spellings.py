from datetime import UTC, date, datetime, timedelta
from decimal import Decimal
from zoneinfo import ZoneInfo

import pytest

from bulkfence import Refused
from support.reading import read


def column(write, type_, values, delimiter=";", **options):
    """The values as they load, with a fault's name in place of each reject."""
    text = f"id{delimiter}v\n" + "".join(f'{number}{delimiter}"{value}"\n' for number, value in enumerate(values))
    result = read(write("in.csv", text), f"id INT, v {type_}", **options)
    found = dict(result.rows) | {seq - 1: fault for seq, fault in result.faults}
    return [found[number] for number in range(len(values))]


@pytest.mark.parametrize(
    ("values", "meant"),
    [
        (["1.234,50", "-0,5", "1.000", "12"], ["1234.5", "-0.5", "1000", "12"]),
        (["1,234.50", "1,000", "-1,000,000"], ["1234.5", "1000", "-1000000"]),
        (["1 234,5", "\u22121\u00a0000", "7\u202f000,25"], ["1234.5", "-1000", "7000.25"]),
        (["1'234.5", "9\u2019000"], ["1234.5", "9000"]),
        (["1,234", "0,125"], ["1.234", "0.125"]),
        (["1.234", "1234.567"], ["1.234", "1234.567"]),
        (["1,5", "2,25", "3,5", "4,5", "5,5", "6.5", "1.23,4"], ["1.5", "2.25", "3.5", "4.5", "5.5", None, None]),
        (["18.4", "9999.99", "1234", "1,234"], ["18.4", "9999.99", "1234", None]),
    ],
)
@pytest.mark.parametrize("type_", ["DECIMAL(12,3)", "DOUBLE"])
def test_numbers(write, type_, values, meant):
    kind = float if type_ == "DOUBLE" else Decimal
    assert column(write, type_, values) == ["BAD_CHARACTER" if number is None else kind(number) for number in meant]


def test_integers_with_thousands(write):
    assert column(write, "INT", ["1,234", "12"], ",") == [1234, 12]
    assert column(write, "INT", ["1.234", "12"]) == [1234, 12]
    assert column(write, "INT", ["1.234", "12"], ",") == ["PRECISION_LOSS", 12]
    assert column(write, "INT", ["1,5", "1234"], ",") == ["PRECISION_LOSS", 1234]


FORMATS = [
    "%d.%m.%Y",
    "%-m/%-d/%Y",
    "%d/%m/%Y",
    "%d-%b-%Y",
    "%B %-d, %Y",
    "%-d %B %Y",
    "%Y/%m/%d",
    "%Y%m%d",
    "%a, %d %b %Y",
    "%m-%d-%Y",
]
TIMES = [" %H:%M:%S", " %-I:%M:%S %p", "T%H:%M:%S.%f", ", %I:%M:%S\u202f%p"]


@pytest.mark.parametrize("format_", FORMATS)
def test_dates_and_times_agree_with_strftime(write, format_, draw):
    moments = [datetime(1990, 1, 1) + timedelta(seconds=draw.randrange(2 * 10**9)) for _ in range(500)]
    assert column(write, "DATE", [moment.strftime(format_) for moment in moments]) == [
        moment.date() for moment in moments
    ]
    for time in TIMES:
        assert column(write, "TIMESTAMP", [moment.strftime(format_ + time) for moment in moments]) == moments


@pytest.mark.parametrize(
    ("type_", "values", "option", "value", "first"),
    [
        ("DATE", ["01/02/2026", "03/04/2026"], "date_format", "%m/%d/%Y", date(2026, 1, 2)),
        ("DATE", ["31/01/26"], "date_format", "%d/%m/%y", date(2026, 1, 31)),
        ("DATE", ["31/01/2026", "01/31/2026", "01/02/2026"], "date_format", "%d/%m/%Y", date(2026, 1, 31)),
        ("TIMESTAMP", ["1/2/2026 1:05 PM"], "timestamp_format", "%d/%m/%Y %I:%M %p", datetime(2026, 2, 1, 13, 5)),
        ("DECIMAL(9,3)", ["1,234", "5"], "decimal_separator", ".", Decimal(1234)),
        ("DOUBLE", ["1.234", "5"], "decimal_separator", "comma", 1234.0),
        ("INT", ["1,000"], "decimal_separator", ".", 1000),
    ],
)
def test_two_readings_are_refused_with_the_option_that_settles_them(write, type_, values, option, value, first):
    with pytest.raises(Refused, match=f"column v: .*--{option.replace('_', '-')}"):
        column(write, type_, values)
    assert column(write, type_, values, **{option: value})[0] == first


def test_an_unclear_start_is_settled_by_what_comes_much_later(write):
    assert column(write, "DATE", ["01/02/2026"] * 50_000 + ["13/02/2026"], split_size=100_000)[0] == date(2026, 2, 1)
    assert column(write, "DOUBLE", [""] * 50_000 + ["1,5"])[-1] == 1.5


def test_a_point_that_nothing_has_explained_is_not_guessed_at(write):
    assert column(write, "INT", ["999"] * 50_000 + ["1.000", "1.0"])[-2:] == ["BAD_CHARACTER", 1]


def test_one_column_settles_another(write):
    result = read(write("in.csv", "a;b;c;d\n1.234;0,5;01/02/2026;31/01/2026\n"), "a DOUBLE, b DOUBLE, c DATE, d DATE")
    assert result.rows == [(1234.0, 0.5, date(2026, 2, 1), date(2026, 1, 31))]


def test_in_json_only_strings_are_spelled(write):
    lines = '{"n": "1.234,5", "d": "31.01.2026"}\n{"n": 1.234}\n'
    assert read(write("in.jsonl", lines), "n DOUBLE, d DATE").rows == [(1234.5, date(2026, 1, 31)), (1.234, None)]


def test_time_zones(write):
    zone = ZoneInfo("Europe/Berlin")
    moments = [
        datetime(year, 1, 1) + timedelta(hours=hours) for year in (1890, 2026, 2090) for hours in range(0, 8760, 61)
    ]
    unclear = ["2026-03-29 02:30:00", "2026-10-25 02:30:00"]
    found = column(write, "TIMESTAMPTZ", [*map(str, moments), "2026-01-01 00:00:00Z", *unclear], timezone=zone.key)
    meant = [moment.replace(tzinfo=zone).astimezone(UTC) for moment in moments]
    assert found == [*meant, datetime(2026, 1, 1, tzinfo=UTC), "BAD_DATETIME", "BAD_DATETIME"]


@pytest.mark.parametrize("repeat", range(2))
def test_damaged_input_never_leaves_a_buffer_or_loses_a_byte(write, repeat, effort, draw):
    """Bounds checks are on, so a kernel that strays raises."""
    columns = "a BIGINT, b DECIMAL(20,3), c REAL, d DATE, e TIMESTAMPTZ, f BOOLEAN, g VARCHAR(5), h ARRAY<INT>"
    cells = [
        "-12",
        "1.234,5",
        "1e-50",
        "31.01.2026",
        "Tue, 3 Feb 2026 1:05:09.123 PM +01:00",
        "yes",
        "é\U0001f331",
        "[1]",
    ]
    noise = [
        *(bytes([byte]) for byte in b'019.,:;-+/eET "\\{}[]\r\n\x00\xff\xc2\xe2'),
        b"9" * 300,
        b"\\u",
        b"\\ud83c",
        b"\xe2\x88\x92",
    ]
    samples = {
        "csv": (";".join(f'"{cell}"' for cell in cells), {"delimiter": ";", "header": False, "escape": "\\"}),
        "jsonl": (
            "{" + ", ".join(f'"{name}": "{cell}"' for name, cell in zip("abcdefgh", cells, strict=True)) + "}",
            {},
        ),
        "fixed": (
            "".join(cell.ljust(40) for cell in cells),
            {"positions": {name: f"{40 * at + 1}-{40 * at + 40}" for at, name in enumerate("abcdefgh")}},
        ),
    }
    judged = 0
    for round_ in range(30 * effort):
        format_, (line, options) = draw.choice(list(samples.items()))
        data = bytearray(f"{line}\n".encode() * 60)
        for _ in range(draw.choice([3, 30, 300])):
            at = draw.randrange(len(line), len(data) + 1)
            data[at : at + draw.randrange(4)] = draw.choice(noise)
        del data[len(data) - draw.randrange(40) :]
        options = {
            **options,
            "format": format_,
            "timezone": draw.choice([None, "Asia/Kathmandu"]),
            "null": draw.choice([[], ["-"]]),
        }
        try:
            whole, cut = (
                read(write(f"{round_ % 9}.txt", bytes(data)), columns, size, **options) for size in (1 << 20, 999)
            )
        except Refused:
            continue
        assert (whole.table, whole.rejects) == (cut.table, cut.rejects)
        assert len(whole.table) + len(whole.rejects) == sum(extent.records for extent in cut.extents)
        edges = [
            cut.source.begin.offset,
            *(edge for extent in cut.extents for edge in (extent.start, extent.end)),
            len(data),
        ]
        assert edges[::2] == edges[1::2]
        judged += 1
    assert judged > 15 * effort


@pytest.mark.parametrize("repeat", range(2))
def test_spoiling_one_value_changes_no_other(write, repeat, effort, draw):
    """Many small files, in which one value is a large share of the evidence."""
    compared = 0
    clean = {".": ["1.250", "2.500", "0.5", "12", "1.000"], ",": ["1,250", "1.250", "1.000", "0,5", "12"]}
    spoilers = ["1,5", "1.5", "0,125", "0.125", "1,250", "1.250", "1.0", "2,0", "1234", "x", ""]

    def loaded(cells, types, delimiter):
        text = "".join(delimiter.join(f'"{cell}"' for cell in (id_, *row)) + "\n" for id_, row in enumerate(cells))
        try:
            result = read(
                write("in.csv", delimiter.join(["id", "a", "b\n"]) + text), "id INT, a {}, b {}".format(*types)
            )
        except Refused:
            return {}
        return {id_: values for id_, *values in result.rows}

    for _ in range(250 * effort):
        delimiter, values = draw.choice(",;|"), clean[draw.choice(".,")]
        types = draw.choices(["DECIMAL(9,3)", "DOUBLE", "INT"], k=2)
        cells = [draw.choices(values, [3, 3, 1, 2, 1], k=2) for _ in range(draw.randrange(2, 7))]
        before, victim = loaded(cells, types, delimiter), draw.randrange(len(cells))
        spoiled = [list(row) for row in cells]
        spoiled[victim][draw.randrange(2)] = draw.choice(spoilers)
        after = loaded(spoiled, types, delimiter)
        for id_ in before.keys() & after.keys() - {victim}:
            compared += 1
            assert before[id_] == after[id_], (delimiter, types, cells, spoiled)
    assert compared > 100 * effort
